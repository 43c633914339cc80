// Keeps a page fresh: fetches it again and patches it in place.

import { record } from "./charts.js";

const PATIENCE_MS = 15000;
// A slow page is asked for less often, so that watching never becomes a load.
const PAUSE_PER_WAIT = 5;
const NOTICE_MS = 20000;

const page = document.getElementById("page");
const pulse = document.getElementById("pulse");
const trouble = document.getElementById("trouble");
const isOn = () => pulse.getAttribute("aria-pressed") === "true";

const rowsOf = (root) => [...root.querySelectorAll("tbody[id], tr[id]")].map((row) => row.id).join();
const isAiming = () => matchMedia("(hover)").matches && page.querySelector("td.actions :hover");
// The latest refresh would put other rows where these are.
let rowsMove = false;

// Why the page holds still although it is live, if it does.
function hold() {
  if (document.querySelector(".ask[open]")) return "a question is open";
  if (document.body.hasAttribute("aria-busy")) return "an action is on its way";
  if (rowsMove && isAiming()) return "the pointer is on a button whose row would move";
  return getSelection().isCollapsed ? "" : "text is selected";
}

function showPulse() {
  const stale = document.body.classList.contains("stale");
  const state = !isOn() ? "Frozen" : hold() ? "Held" : stale ? "Stale" : "Live";
  pulse.hidden = !page.dataset.live;
  pulse.textContent = pulse.dataset.state = state;
  pulse.title = state === "Held" ? `Not refreshing while ${hold()}` : "Refresh this page by itself";
}

// Nodes are kept where they can be, and with them focus and scrolling. Children are matched by
// id and forms by address, so a focused button never comes to stand for another action.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // What someone is typing stays. A question keeps only its fields, since its words and its
  // precondition must follow the page.
  if (old.matches("[data-drawn], [data-edited]:not(.ask > *)")) return;
  if (old.nodeName === "DETAILS") fresh.toggleAttribute("open", old.open);
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const identity = (node) => [node.nodeName, ...["id", "action", "name"].map((name) => node.getAttribute?.(name))].join();
  const spare = Map.groupBy(old.childNodes, identity);
  const children = [...fresh.childNodes].map((child) => {
    const kept = spare.get(identity(child))?.shift();
    if (kept) patch(kept, child);
    return kept ?? child;
  });
  for (const left of [...spare.values()].flat()) left.remove();
  // Moving a node takes its focus away, so only new and misplaced ones are inserted.
  children.forEach((child, index) => {
    if (old.childNodes[index] !== child) old.insertBefore(child, old.childNodes[index] ?? null);
  });
}

function report(problem) {
  document.body.classList.toggle("stale", Boolean(problem));
  trouble.hidden = !problem;
  trouble.textContent = problem ? `This page is out of date: ${problem}` : "";
  showPulse();
}

const states = () => [...page.querySelectorAll(".badge")].map((badge) => badge.textContent).join();
const dropNotice = () => document.getElementById("notice")?.remove();

async function refresh() {
  const response = await fetch(page.dataset.address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.redirected) return location.replace(response.url);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const content = fresh.getElementById("page");
  // What was last known is worth more than an error, as long as it is marked as old.
  if (!content || (!response.ok && !page.hasAttribute("data-broken"))) {
    return report(fresh.getElementById("problem")?.textContent ?? `status ${response.status}`);
  }
  rowsMove = rowsOf(content) !== rowsOf(page);
  if (!hold()) {
    rowsMove = false;
    const before = states();
    patch(page, content.cloneNode(true));
    document.title = fresh.title;
    if (states() !== before) dropNotice();
  }
  record(fresh);
  report(null);
}

async function keepFresh() {
  let waited = 0;
  while (page.dataset.live) {
    const pause = Math.max(1000 * page.dataset.live, waited * PAUSE_PER_WAIT);
    await new Promise((wake) => setTimeout(wake, pause));
    const start = performance.now();
    if (isOn() && !document.hidden) await refresh().catch(() => report("the router does not answer"));
    // Waiting for a shard that is away is no load on anything.
    const failed = document.querySelector(".stale, [data-broken]");
    waited = failed ? 0 : Math.min(performance.now() - start, 3000);
  }
}

// From now on a reload shows the page, and repeats neither an action nor its notice.
history.replaceState(null, "", page.dataset.address);
setTimeout(dropNotice, NOTICE_MS);

pulse.addEventListener("click", () => {
  pulse.setAttribute("aria-pressed", !isOn());
  showPulse();
});
for (const event of ["selectionchange", "toggle"]) document.addEventListener(event, showPulse, true);
showPulse();
record(document);
keepFresh();
