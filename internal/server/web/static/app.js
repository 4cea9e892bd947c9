// Keeps a page up to date by fetching it again and applying the difference, so that focus, typing and scrolling are kept.
"use strict";

const shortestPause = 1000;
const fetchTimeout = 8000;
// After this many updates in a row with no answer, the page looks for another server.
const missesBeforeMoving = 2;

function alike(a, b) {
  return a.nodeName === b.nodeName && a.id === b.id;
}

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh) || (old.nodeName === "SELECT" && old === document.activeElement)) return;
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  const wantedIDs = new Set(wanted.map((child) => child.id));
  const byID = new Map();
  for (const child of [...old.children]) {
    if (child.id && !wantedIDs.has(child.id)) child.remove();
    else if (child.id) byID.set(child.id, child);
  }
  let next = old.firstChild;
  for (const child of wanted) {
    const match = child.id ? byID.get(child.id) : next;
    if (!match || !alike(match, child)) {
      old.insertBefore(child, next);
      continue;
    }
    // Moving an element would take its focus, so what stands before it goes instead.
    while (next !== match && !next.id) next = drop(next);
    if (next === match) next = next.nextSibling;
    else old.insertBefore(match, next);
    morph(match, child);
  }
  while (next) next = drop(next);
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function localise(root) {
  for (const time of root.querySelectorAll("time")) time.title = new Date(time.dateTime).toLocaleString();
}

function followLog() {
  const log = document.getElementById("log-text");
  if (log) log.scrollTop = log.scrollHeight;
}

function apply(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  if (fresh.querySelector("script")?.getAttribute("src") !== document.querySelector("script").getAttribute("src")) {
    location.reload(); // The server has been upgraded.
    return;
  }
  const log = document.getElementById("log-text");
  const following = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 8;
  const selecting = log && !getSelection().isCollapsed && log.contains(getSelection().anchorNode);
  // A log stands still while it is being read or copied.
  if (!following || selecting) fresh.getElementById("log-text")?.replaceChildren(log.textContent);
  localise(fresh);
  document.title = fresh.title;
  morph(document.body, fresh.body);
  if (following) followLog();
}

// move carries the page and its session to the first other server that answers.
async function move() {
  const others = document.body.dataset.others.split(" ").filter(Boolean);
  const origin = await Promise.any(others.map(async (origin) => {
    await fetch(origin + "/healthz", { mode: "no-cors", signal: AbortSignal.timeout(fetchTimeout) });
    return origin;
  }));
  const next = location.pathname + location.search;
  if (!document.body.dataset.pass) {
    location.replace(origin + next);
    return;
  }
  const form = Object.assign(document.createElement("form"), { method: "post", action: origin + "/login" });
  for (const [name, value] of Object.entries({ pass: document.body.dataset.pass, next })) {
    form.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
  }
  document.body.append(form);
  form.submit();
}

const sleep = (millis) => new Promise((resolve) => setTimeout(resolve, millis));
const nextEvent = (name) => new Promise((resolve) => document.addEventListener(name, resolve, { once: true }));

async function stayLive() {
  for (let pause = shortestPause, misses = 0; "live" in document.body.dataset; ) {
    await sleep(pause);
    while (document.hidden) await nextEvent("visibilitychange");
    const start = performance.now();
    try {
      const response = await fetch(location.href, { headers: { "Jobtracker-Update": "1" }, signal: AbortSignal.timeout(fetchTimeout) });
      const html = await response.text();
      misses = 0;
      document.documentElement.classList.toggle("offline", response.status >= 500);
      if (response.status < 500) apply(html);
      // A page that is costly to make is asked for less often.
      pause = Math.min(Math.max(shortestPause, 4 * (performance.now() - start)), 10000);
    } catch {
      pause = shortestPause;
      document.documentElement.classList.add("offline");
      if (++misses >= missesBeforeMoving) await move().then(() => sleep(fetchTimeout), () => {});
    }
  }
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(except);
}

document.addEventListener("click", (event) => closeMenus(event.target));
document.addEventListener("change", (event) => {
  if (event.target.name === "attempt") event.target.form.requestSubmit();
});
document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "Escape") {
    event.target.closest(".menu")?.querySelector("summary").focus();
    closeMenus(null);
  } else if (event.key === "/" && search && !event.target.matches("input, select") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  }
});
// Filters that are not set stay out of the URL.
document.addEventListener("formdata", ({ target, formData }) => {
  for (const [name, value] of [...formData]) {
    if (target.method === "get" && value === "") formData.delete(name);
  }
});

localise(document);
followLog();
stayLive();
