// Self-refresh and two shortcuts. Every page works without them.
"use strict";

const PAUSE_MS = 3000;
const PATIENCE_MS = 30000;

// Changes only what differs, so that focus, scroll and open sections stay as they are.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    // A key press that was meant for one action must not set off another.
    if (name === "action" && old.contains(document.activeElement)) document.activeElement.blur();
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const olds = [...old.childNodes];
  const freshes = [...fresh.childNodes];
  freshes.forEach((node, index) => (olds[index] ? patch(olds[index], node) : old.append(node)));
  olds.slice(freshes.length).forEach((node) => node.remove());
}

const targetOf = (control) => control.href ?? control.form?.action;
let lostTarget;

// An outage takes the focused control away with its page. It gets the focus again once it is back.
function patchKeepingFocus(main, fresh) {
  const target = targetOf(document.activeElement);
  patch(main, fresh);
  lostTarget = document.activeElement === document.body ? (target ?? lostTarget) : undefined;
  if (!lostTarget) return;
  const found = [...main.querySelectorAll("a, button")].find((c) => targetOf(c) === lostTarget);
  if (!found) return;
  found.focus({ preventScroll: true });
  lostTarget = undefined;
}

function keepFresh(button) {
  let isPaused = sessionStorage.getItem("forj-paused") === "yes";
  const show = (state) => {
    button.textContent = button.dataset.state = isPaused ? "Not live" : state;
  };

  async function refresh() {
    const response = await fetch(location.href, {
      headers: { "x-refresh": "yes" },
      redirect: "manual",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    if (response.status === 401 || response.type === "opaqueredirect") return location.reload();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // A page that had failed may have come back as one that must not refresh, such as a form.
    if (response.ok && !page.getElementById("live")) return location.reload();
    if (isPaused) return;
    patchKeepingFocus(document.getElementById("main"), page.getElementById("main"));
    document.title = page.title;
    show(response.status < 500 ? "Live" : "Offline");
  }

  async function tick() {
    if (!isPaused && !document.hidden && getSelection().isCollapsed) {
      await refresh().catch(() => show("Offline"));
    }
    setTimeout(tick, PAUSE_MS);
  }

  button.addEventListener("click", () => {
    isPaused = !isPaused;
    sessionStorage.setItem("forj-paused", isPaused ? "yes" : "no");
    show("Live");
  });
  show("Live");
  button.hidden = false;
  setTimeout(tick, PAUSE_MS);
}

const live = document.getElementById("live");
if (live) keepFresh(live);

document.addEventListener("keydown", (event) => {
  const isChord = event.ctrlKey || event.metaKey;
  if (event.key === "Enter" && isChord && event.target.matches("textarea")) {
    event.target.form.requestSubmit();
  } else if (event.key === "/" && !isChord && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    document.getElementById("find")?.focus();
  }
});
