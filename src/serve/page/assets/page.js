// Keeps the page fresh by fetching it again and changing only what differs, so focus, scroll and typing survive.
// The server holds each request until the page has changed.
"use strict";

const PAUSE_MS = 500;
const RETRY_MS = 1000;
const DEADLINE_MS = 30000;
const TOAST_MS = 5000;
const root = document.documentElement;
const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
const dialog = byId("dialog");
let etag = null;
let timer = null;
let request = null;
let failures = 0;
// Settles once the list is the one that was typed for.
let filtering = Promise.resolve();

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

const parse = (html) => new DOMParser().parseFromString(html, "text/html");

function show(html) {
  const fresh = parse(html);
  const focused = document.activeElement;
  showAges(fresh);
  morph(main, fresh.querySelector("main"));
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

function showConnection(words, isOffline) {
  root.toggleAttribute("data-offline", isOffline);
  const connection = byId("connection");
  if (connection && connection.textContent !== words) connection.textContent = words;
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  if (document.hidden || main.hasAttribute("data-static")) return;
  const own = (request = new AbortController());
  try {
    // After a failure the server must answer at once, or the page would seem offline until something changed.
    const headers = { Prefer: "wait", ...(etag && !failures && { "If-None-Match": etag }) };
    const signal = AbortSignal.any([own.signal, AbortSignal.timeout(DEADLINE_MS)]);
    const reply = await fetch(location.href, { headers, cache: "no-store", signal });
    const html = await reply.text();
    if (own !== request) return;
    if (reply.status !== 304) {
      // A proxy's own error page has no tag.
      const isOurs = reply.headers.has("ETag") || [401, 403].includes(reply.status);
      if (!reply.ok && !isOurs) throw new Error(reply.statusText);
      if (!etag || etag !== reply.headers.get("ETag")) show(html);
      etag = reply.headers.get("ETag");
    }
    failures = 0;
    showConnection(main.hasAttribute("data-static") ? "" : "Live", false);
  } catch {
    if (own.signal.aborted) return;
    // One failure is routine: a proxy or a replica has closed a connection that was waiting.
    if (failures++ > 0) showConnection("Offline: this may be out of date", true);
  }
  showAges(document);
  timer = setTimeout(refresh, failures > 1 ? RETRY_MS : PAUSE_MS);
}

function applyFilter(words) {
  const address = new URL(location.href);
  if (words) address.searchParams.set("q", words);
  else address.searchParams.delete("q");
  history.replaceState(null, "", address);
  etag = null;
  filtering = refresh();
}

function moveFocus(step) {
  const apps = [...document.querySelectorAll("a.app")];
  const at = apps.indexOf(document.activeElement);
  (at + step < 0 ? byId("filter") : apps[at + step])?.focus();
}

// Keys that are pressed while the list is on its way act on the new list, in their order.
function afterFiltering(action) {
  filtering = filtering.then(() => {
    if (failures === 0) action();
  });
}

function enter() {
  if (document.activeElement.matches("a.app")) document.activeElement.click();
  else moveFocus(1);
}

// The list that was left for an app, and that app's link.
function lastList() {
  return withStorage(() => JSON.parse(sessionStorage.getItem("list")));
}

function rememberList(link) {
  const list = { address: location.href, focus: link.id, scroll: scrollY };
  withStorage(() => sessionStorage.setItem("list", JSON.stringify(list)));
}

function restoreList() {
  const list = lastList();
  if (list?.address !== location.href) return;
  scrollTo(0, list.scroll);
  byId(list.focus)?.focus({ preventScroll: true });
}

// A breadcrumb leads to the list as it was left, if that is the list that it names or the last one of the trail.
function trailAddress(link) {
  const left = lastList()?.address;
  if (!left || !link.hasAttribute("data-list")) return link.href;
  const cluster = (address) => new URL(address).searchParams.get("cluster");
  const isLast = !link.nextElementSibling?.hasAttribute("data-list");
  return cluster(left) === cluster(link.href) || (isLast && !cluster(left)) ? left : link.href;
}

function toast(words) {
  byId("toast").textContent = words;
  setTimeout(() => byId("toast").textContent === words && byId("toast").replaceChildren(), TOAST_MS);
}

const noticeIn = (html) => parse(html).querySelector("main").querySelector(".why, .facts > span")?.textContent;

async function openDialog(link) {
  try {
    const reply = await fetch(link.href, { headers: { Prefer: "wait" }, signal: AbortSignal.timeout(DEADLINE_MS) });
    const html = await reply.text();
    if (!reply.ok) return toast(noticeIn(html));
    dialog.replaceChildren(parse(html).getElementById("confirm"));
    dialog.showModal();
  } catch {
    toast("The daemon did not answer.");
  }
}

async function send(form) {
  const button = form.querySelector("button");
  const report = (why) => (dialog.contains(form) ? (byId("refusal").textContent = why) : toast(why));
  button.disabled = true;
  try {
    const body = new URLSearchParams(new FormData(form));
    const reply = await fetch(form.action, { method: "POST", body, redirect: "manual" });
    if (reply.type !== "opaqueredirect") return report(noticeIn(await reply.text()));
    dialog.close();
    toast(form.dataset.done);
  } catch {
    report("The daemon did not answer. It may have been done all the same.");
  } finally {
    button.disabled = false;
  }
}

function onClick(event) {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (byId("filter")) rememberList(link);
  if (link.hasAttribute("data-list")) link.href = trailAddress(link);
  const isCancel = link.hasAttribute("data-cancel") && dialog.open;
  if (!isCancel && !link.hasAttribute("data-ask")) return;
  event.preventDefault();
  if (isCancel) dialog.close();
  else openDialog(link);
}

function onSubmit(event) {
  if (!event.target.dataset.done || event.target.closest("[data-static]")) return;
  event.preventDefault();
  send(event.target);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const filter = byId("filter");
  const isTyping = event.target !== filter && event.target.matches("input, select");
  if (isTyping || document.querySelector("dialog[open]")) return;
  const [next, previous] = [1, -1].map((step) => () => afterFiltering(() => moveFocus(step)));
  const clear = () => applyFilter((filter.value = ""));
  const up = () => [...document.querySelectorAll("#trail a")].pop()?.click();
  const actions =
    event.target === filter
      ? { ArrowDown: next, Enter: () => afterFiltering(enter), Escape: clear }
      : { "/": () => filter?.focus(), j: next, k: previous, Escape: up, "?": () => byId("keys").showModal() };
  if (event.target.matches("a.app")) Object.assign(actions, { ArrowDown: next, ArrowUp: previous });
  if (!actions[event.key]) return;
  event.preventDefault();
  actions[event.key]();
}

// A browser that refuses storage throws at any use of it.
function withStorage(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  // Choosing the system's theme means following the system again.
  root.dataset.theme = theme === system ? "" : theme;
  withStorage(() => localStorage.setItem("theme", root.dataset.theme));
}

root.dataset.theme = withStorage(() => localStorage.getItem("theme")) ?? "";
byId("theme").addEventListener("click", switchTheme);
byId("help").addEventListener("click", () => byId("keys").showModal());
document.addEventListener("input", (event) => event.target.id === "filter" && applyFilter(event.target.value));
document.addEventListener("click", onClick);
document.addEventListener("submit", onSubmit);
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", refresh);
addEventListener("offline", refresh);
addEventListener("pageshow", restoreList);
showAges(document);
refresh();
