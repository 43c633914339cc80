// Keeps a page fresh: fetches it again and patches it in place.

import { record } from "./charts.js";
import { leadsToLogin, loginLink, main, page, parse, patch } from "./page.js";

const PATIENCE_MS = 15000;
// A slow page is asked for less often, so that watching never becomes a load.
const PAUSE_PER_WAIT = 5;
const NOTICE_MS = 20000;
const OUTAGE_SECONDS = 2;

const pulse = document.getElementById("pulse");
const trouble = document.getElementById("trouble");
const isOn = () => pulse.getAttribute("aria-pressed") === "true";

const rowsOf = (root) => [...root.querySelectorAll("tbody[id], tr[id]")].map((row) => row.id).join();
const isAiming = () => matchMedia("(hover)").matches && page.querySelector("td.actions :hover");
// The latest refresh would put other rows where these are.
let rowsMove = false;
let actions = 0;
let noticeTimer;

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

function report(...problem) {
  document.body.classList.toggle("stale", problem.length > 0);
  trouble.hidden = !problem.length;
  trouble.replaceChildren(...(problem.length ? ["This page is out of date: ", ...problem] : []));
  showPulse();
}

const states = () => [...page.querySelectorAll(".badge")].map((badge) => badge.textContent).join();
const dropNotice = () => document.getElementById("notice")?.remove();

const outageNote = () => main.querySelector("[data-outage]");

function endOutage(note) {
  note.removeAttribute("data-outage");
  note.classList.replace("red", "amber");
  note.textContent = "The cluster answers again. Check whether your last action was done, and if not, send it again.";
}

// An open question holds still, but for a part that had nothing to offer yet.
function settle(fresh) {
  for (const part of page.querySelectorAll(".ask[open] [data-unsettled]")) {
    const newer = fresh.getElementById(part.id);
    if (newer) patch(part, newer.cloneNode(true));
  }
}

async function refresh() {
  const actionsBefore = actions;
  const response = await fetch(page.dataset.address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const fresh = await parse(response);
  // An action's answer is newer than this one, or the page has been frozen meanwhile.
  if (actions !== actionsBefore || !isOn()) return;
  if (leadsToLogin(response) && main.querySelector("form[method=post][data-edited]")) {
    return report("your login has ended. ", loginLink(), " to keep what you typed.");
  }
  if (response.redirected) return location.replace(response.url);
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
  settle(fresh);
  if (outageNote() && response.ok && !fresh.getElementById("missing")) endOutage(outageNote());
  record(fresh);
  report();
}

async function keepFresh() {
  let waited = 0;
  for (;;) {
    const pause = Math.max(1000 * (page.dataset.live ?? OUTAGE_SECONDS), waited * PAUSE_PER_WAIT);
    await new Promise((wake) => setTimeout(wake, pause));
    if (!page.dataset.live && !outageNote()) continue;
    const start = performance.now();
    if (isOn() && !document.hidden) await refresh().catch(() => report("the router does not answer"));
    // Waiting for a shard that is away is no load on anything.
    const failed = document.querySelector(".stale, [data-broken]");
    waited = failed ? 0 : Math.min(performance.now() - start, 3000);
  }
}

function begin(shown) {
  // From now on a reload shows the page, and does not repeat its notice.
  history.replaceState(null, "", page.dataset.address);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(dropNotice, NOTICE_MS);
  record(shown);
  report();
}

addEventListener("acted", (event) => {
  actions += 1;
  begin(event.detail);
});
pulse.addEventListener("click", () => {
  pulse.setAttribute("aria-pressed", !isOn());
  showPulse();
});
for (const event of ["selectionchange", "toggle"]) document.addEventListener(event, showPulse, true);
begin(document);
keepFresh();
