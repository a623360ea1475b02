// Self-refresh, two shortcuts, and good manners for forms. Every page works without them.
"use strict";

const PAUSE_MS = 3000;
const OVERDUE_MS = PAUSE_MS + 5000; // a page this old is not called live
const PATIENCE_MS = 20000;
const RESEND_MS = 5000; // after which a form may be sent again, in case its sending was stopped
const LONGEST_ADDRESS = 6000; // proxies take 8 KiB

let sentAt = -Infinity;
const isSending = () => Date.now() - sentAt < RESEND_MS;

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

function ageOf(millis) {
  const seconds = Math.floor(millis / 1000);
  if (seconds < 60) return `${seconds}s`;
  return seconds < 3600 ? `${Math.floor(seconds / 60)}m` : `${Math.floor(seconds / 3600)}h`;
}

// The label follows from how old the page is, so whatever stops the refresh also stops "Live".
function keepFresh(button) {
  const main = document.getElementById("main");
  const pausedKey = `forj-paused ${document.querySelector(".brand").pathname}`;
  let isPaused = sessionStorage.getItem(pausedKey) === "yes";
  let freshAt = Date.now();
  let askedAt = freshAt;
  let isAsking = false;
  let hasFailed = false;

  const isHeld = () => !getSelection().isCollapsed;
  // A refresh would change the text under a selection, or a form that is on its way.
  const mayPatch = () => !isPaused && !isHeld() && !isSending();

  function show() {
    const age = Date.now() - freshAt;
    let lapse;
    if (isPaused) lapse = "Not live";
    else if (isHeld()) lapse = "Held";
    else if (hasFailed) lapse = "Offline";
    else if (age > OVERDUE_MS) lapse = Date.now() - askedAt > PAUSE_MS ? "No answer" : "Updating";
    const state = lapse ?? main.dataset.health ?? "Offline";
    const label = lapse && age > OVERDUE_MS ? `${state}, ${ageOf(age)} old` : state;
    document.body.dataset.state = button.dataset.state = state;
    if (button.textContent !== label) button.textContent = label;
  }

  async function refresh() {
    const response = await fetch(location.href, {
      headers: { "x-refresh": "yes" },
      redirect: "manual",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!mayPatch()) return;
    if (response.status === 401 || response.type === "opaqueredirect") return location.reload();
    // A page that had failed may have come back as one that must not refresh, such as a form.
    if (response.ok && !page.getElementById("live")) return location.reload();
    const fresh = page.getElementById("main");
    if (!fresh) throw new Error("the answer is no page of the dashboard");
    patchKeepingFocus(main, fresh);
    document.title = page.title;
    freshAt = Date.now();
    hasFailed = false;
  }

  let restedAt = freshAt;
  async function tick() {
    const isDue = !isAsking && !document.hidden && Date.now() - restedAt >= PAUSE_MS;
    if (isDue && mayPatch()) {
      isAsking = true;
      askedAt = Date.now();
      show();
      await refresh().catch(() => (hasFailed = true));
      isAsking = false;
      restedAt = Date.now();
    }
    show();
  }

  button.addEventListener("click", () => {
    isPaused = !isPaused;
    sessionStorage.setItem(pausedKey, isPaused ? "yes" : "no");
    tick();
  });
  document.addEventListener("selectionchange", show);
  document.addEventListener("visibilitychange", tick);
  setInterval(tick, 250);
  show();
  button.hidden = false;
}

// A page that answers a POST cannot be fetched again. So it takes the address of the page that had
// the form, and Back and reload lead there instead of sending the form a second time.
function forgetPost(formPage) {
  for (const form of document.querySelectorAll("form:not([action])")) {
    form.setAttribute("action", location.href);
  }
  history.replaceState(null, "", formPage);
}

document.addEventListener("DOMContentLoaded", () => {
  const live = document.getElementById("live");
  if (document.body.dataset.formPage) forgetPost(document.body.dataset.formPage);
  else if (live) keepFresh(live);
});

// A page from the browser's memory would show old figures, even after signing out.
addEventListener("pageshow", (event) => event.persisted && location.reload());

// The second click of two may land on the next page, where Pause has become Resume.
document.addEventListener("click", (event) => {
  const form = event.target.closest("button")?.form;
  if (event.detail > 1 && form?.method === "post") event.preventDefault();
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.matches("#query")) {
    const isLong = encodeURIComponent(form.elements.sql.value).length > LONGEST_ADDRESS;
    form.method = isLong ? "post" : "get";
    form.elements.csrf.disabled = !isLong;
  } else if (form.method === "post") {
    if (isSending()) event.preventDefault();
    else sentAt = Date.now();
  }
});

document.addEventListener("keydown", (event) => {
  const isChord = event.ctrlKey || event.metaKey;
  if (event.key === "Enter" && isChord && event.target.matches("textarea")) {
    event.target.form.requestSubmit();
  } else if (event.key === "/" && !isChord && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    document.getElementById("find")?.focus();
  }
});
