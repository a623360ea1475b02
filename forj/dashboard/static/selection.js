// Ticks a whole page of jobs at once, and says how many are selected. The form works without it.
"use strict";

(() => {
  const ticked = new Set();
  const boxes = () => [...document.querySelectorAll("input.pick")];

  // A page that refreshes itself may give a box to another job, so the names are what count.
  function show() {
    const form = document.getElementById("selection");
    if (!form) return;
    const isAll = form.elements.all?.checked ?? false;
    for (const box of boxes()) {
      box.checked = isAll || ticked.has(box.name);
      box.disabled = isAll;
    }
    const count = boxes().filter((box) => box.checked).length;
    const page = form.querySelector("[data-selects]");
    page.checked = count > 0 && count === boxes().length;
    page.indeterminate = count > 0 && !page.checked;
    page.disabled = isAll;
    const text = isAll ? "The next page counts them" : count ? `${count} selected` : "";
    const output = form.querySelector("output");
    if (output.textContent !== text) output.textContent = text;
  }

  const note = (box, isTicked) => (isTicked ? ticked.add(box.name) : ticked.delete(box.name));

  document.addEventListener("change", ({ target }) => {
    if (target.matches("input.pick")) note(target, target.checked);
    if (target.matches("[data-selects]")) boxes().forEach((box) => note(box, target.checked));
    show();
  });
  // After Back, the browser has restored the boxes by now.
  window.addEventListener("pageshow", () => {
    if (!document.getElementById("selection")?.elements.all?.checked) {
      boxes().forEach((box) => note(box, box.checked));
    }
    show();
  });
  const changes = { subtree: true, childList: true, attributeFilter: ["name"] };
  new MutationObserver(show).observe(document.body, changes);
  document.documentElement.classList.add("can-select");
})();
