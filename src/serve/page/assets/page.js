// Keeps the page fresh by fetching it again and changing only what differs, so focus, scroll and typing survive.
"use strict";

const PERIOD_MS = 1000;
const DEADLINE_MS = 8000;
const root = document.documentElement;
const connection = document.getElementById("connection");
let etag = null;
let timer = null;
let latest = 0;

function morph(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
    return;
  }
  // Whether a section is folded is the reader's choice.
  const isOurs = (name) => name !== "open";
  for (const name of node.getAttributeNames().filter(isOurs)) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const name of wanted.getAttributeNames().filter(isOurs)) {
    if (node.getAttribute(name) !== wanted.getAttribute(name)) node.setAttribute(name, wanted.getAttribute(name));
  }
  morphChildren(node, wanted);
}

function morphChildren(parent, wanted) {
  const kind = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = new Map();
  for (const child of parent.childNodes) {
    if (!spare.has(kind(child))) spare.set(kind(child), []);
    spare.get(kind(child)).push(child);
  }
  const children = [...wanted.childNodes].map((child) => {
    const existing = spare.get(kind(child))?.shift();
    if (existing) morph(existing, child);
    return existing ?? child;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  let cursor = parent.firstChild;
  for (const child of children) {
    if (child === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(child, cursor);
  }
}

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const focused = document.activeElement;
  showAges(fresh);
  morphChildren(document.querySelector("main"), fresh.querySelector("main"));
  document.title = fresh.title;
  // An app that changes state moves to another list.
  if (focused !== document.activeElement) {
    (focused.isConnected ? focused : document.getElementById(focused.id))?.focus({ preventScroll: true });
  }
}

function showAges(page) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  for (const time of page.querySelectorAll("time")) {
    const seconds = (Date.now() - Date.parse(time.dateTime)) / 1000;
    const unit = units.find(([length]) => seconds >= length);
    const age = unit ? `${Math.floor(seconds / unit[0])} ${unit[1]} ago` : "just now";
    if (time.textContent !== age) time.textContent = age;
  }
}

function showConnection(isLive) {
  const words = isLive ? "Live" : "Offline: this may be out of date";
  root.toggleAttribute("data-offline", !isLive);
  if (connection.textContent !== words) connection.textContent = words;
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const turn = ++latest;
  try {
    const headers = etag ? { "If-None-Match": etag } : {};
    const reply = await fetch(location.href, { headers, cache: "no-store", signal: AbortSignal.timeout(DEADLINE_MS) });
    const html = await reply.text();
    if (turn !== latest) return;
    if (reply.status !== 304) {
      if (!reply.ok && reply.status !== 404) throw new Error(reply.statusText);
      if (!etag || etag !== reply.headers.get("ETag")) show(html);
      etag = reply.headers.get("ETag");
    }
    showConnection(true);
  } catch {
    if (turn !== latest) return;
    showConnection(false);
  }
  showAges(document);
  timer = setTimeout(refresh, PERIOD_MS);
}

function applyFilter(words) {
  const address = new URL(location.href);
  if (words) address.searchParams.set("q", words);
  else address.searchParams.delete("q");
  history.replaceState(null, "", address);
  refresh();
}

function moveFocus(step) {
  const apps = [...document.querySelectorAll("a.app")];
  const at = apps.indexOf(document.activeElement);
  (at + step < 0 ? document.getElementById("filter") : apps[at + step])?.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const filter = document.getElementById("filter");
  const clear = () => applyFilter((filter.value = ""));
  const up = () => [...document.querySelectorAll("#trail a")].pop()?.click();
  const actions =
    event.target === filter
      ? { ArrowDown: () => moveFocus(1), Enter: () => moveFocus(1), Escape: clear }
      : { "/": () => filter?.focus(), j: () => moveFocus(1), k: () => moveFocus(-1), Escape: up };
  if (!actions[event.key]) return;
  event.preventDefault();
  actions[event.key]();
}

// A browser that refuses storage throws at any use of it.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  // Choosing the system's theme means following the system again.
  root.dataset.theme = theme === system ? "" : theme;
  withStorage((storage) => storage.setItem("theme", root.dataset.theme));
}

root.dataset.theme = withStorage((storage) => storage.getItem("theme")) ?? "";
document.getElementById("theme").addEventListener("click", switchTheme);
document.addEventListener("input", (event) => applyFilter(event.target.value));
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", refresh);
showAges(document);
refresh();
