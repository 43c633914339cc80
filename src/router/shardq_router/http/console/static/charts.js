// Draws the charts, and the rates and sparklines in the list of queues.

import { MINUTE_MS, historyProblem, joinedSeries, knownFrom, loadHistory, unknownStretches } from "./history.js";
import { EVENTS, GAP_MS, KEPT_MS, addSample, liveSeries } from "./samples.js";

const SPANS_MS = { live: KEPT_MS, hour: 60 * MINUTE_MS, day: 24 * 60 * MINUTE_MS };
const SHORTEST_SPAN_MS = MINUTE_MS;
// So that one task more or less does not look like a surge.
const LOWEST_SPARK_TOP = 20;
// Room for the scale's labels.
const LEFT = 34;
const STORE = "shardq-range";

let range = Object.hasOwn(SPANS_MS, sessionStorage.getItem(STORE)) ? sessionStorage.getItem(STORE) : "hour";
// Where the pointer is along a chart, from 0 to 1. Null while it is elsewhere.
let pointed = null;

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const fraction = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const UNITS = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]];

function label(value, measure) {
  if (value === null) return "–";
  if (measure !== "age") return (value < 1 ? fraction : compact).format(value >= 10 ? Math.round(value) : value);
  const [size, unit] = UNITS.find(([size]) => value >= size) ?? UNITS.at(-1);
  return compact.format(value / size) + unit;
}

const pointLabel = ({ value = null, partial }, measure) => (partial && value !== null ? "≥ " : "") + label(value, measure);

function add(svg, tag, attributes, text = "") {
  const element = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  svg.append(element);
}

function plot(svg, points, colour, x, y) {
  const runs = [[]];
  points.forEach((point, index) => {
    const before = points[index - 1];
    const longest = point.live && before?.live ? GAP_MS : MINUTE_MS + GAP_MS;
    if (point.value === null || point.at - before?.at > longest) runs.push([]);
    if (point.value !== null) runs.at(-1).push(point);
  });
  for (const run of runs.filter((each) => each.length)) {
    const line = `M${run.map(({ at, value }) => `${x(at)},${y(value)}`).join("L")}h0`;
    add(svg, "path", { class: `area ${colour}`, d: `${line}V${y(0)}H${x(run[0].at)}Z` });
    add(svg, "path", { class: `line ${colour}`, d: line });
  }
}

function ceiling(points, measure) {
  const most = Math.max(1, ...points.map(({ value }) => value));
  const unit = measure === "age" ? UNITS.find(([size]) => most >= size)[0] : 1;
  const power = unit * 10 ** Math.floor(Math.log10(most / unit));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= most);
}

// The live samples fill the width, however few they are.
function liveWindow(queue) {
  const points = liveSeries([queue], "due");
  const end = points.at(-1).at;
  return { end, span: Math.max(SHORTEST_SPAN_MS, end - points[0].at) };
}

// The chosen range, or as much of it as anything is known of.
function pastWindow(live) {
  const known = Math.ceil((live.end - knownFrom()) / MINUTE_MS) * MINUTE_MS;
  return { end: live.end, span: Math.min(SPANS_MS[range], Math.max(live.span, known)) };
}

const timeScale = ({ end, span }, left, right) => (at) => Math.max(left, right - ((end - at) / span) * (right - left));

// What a key shows while the pointer is elsewhere: all the events, the highest peak, or the latest level.
function summary(points, measure) {
  const known = points.filter(({ value }) => value !== null);
  if (measure === "peak") return known.reduce((a, b) => (b.value > a.value ? b : a), known[0]);
  if (!EVENTS.includes(measure) || !known.length) return points.at(-1);
  return { value: known.reduce((sum, { count }) => sum + (count ?? 0), 0), partial: known.some(({ partial }) => partial) };
}

function pointAt(points, at) {
  const distance = (point) => Math.abs(point.at - at);
  const nearest = points.reduce((a, b) => (distance(b) < distance(a) ? b : a), points[0]);
  return nearest && distance(nearest) <= MINUTE_MS ? nearest : null;
}

function drawChart(figure, queues, shown, unknown) {
  const svg = figure.querySelector("svg");
  const { width, height } = svg.getBoundingClientRect();
  const keys = [...figure.querySelectorAll("[data-measure]")];
  const series = range === "live" ? liveSeries : joinedSeries;
  const lines = keys.map((key) => series(queues, key.dataset.measure).filter(({ at }) => at >= shown.end - shown.span));
  const { measure } = keys[0].dataset;
  const top = ceiling(lines.flat(), measure);
  const x = timeScale(shown, LEFT, width);
  const y = (value) => 5 + (1 - value / top) * (height - 22);
  svg.replaceChildren();
  for (const [from, to] of unknown) {
    const box = { x: x(from), y: y(top), width: Math.max(1, x(to) - x(from)), height: y(0) - y(top) };
    add(svg, "rect", { class: "unknown muted", fill: "currentColor", opacity: 0.2, ...box });
  }
  for (const value of [0, top / 2, top]) {
    add(svg, "path", { class: "rule", d: `M${LEFT},${y(value)}H${width}` });
    add(svg, "text", { x: LEFT - 6, y: y(value) + 3.5, "text-anchor": "end" }, label(value, measure));
  }
  const pointedAt = pointed === null ? null : shown.end - (1 - pointed) * shown.span;
  const caption = (at, anchor, text) => add(svg, "text", { x: x(at), y: height - 2, "text-anchor": anchor }, text);
  if (pointedAt === null) {
    caption(shown.end - shown.span, "start", `${label(shown.span / 1000, "age")} ago`);
    caption(shown.end - shown.span / 2, "middle", `${label(shown.span / 2000, "age")} ago`);
    caption(shown.end, "end", "now");
  } else {
    const time = new Date(pointedAt).toISOString().slice(11, range === "live" ? 19 : 16);
    caption(pointedAt, pointed < 0.5 ? "start" : "end", `${time} UTC`);
    add(svg, "path", { class: "muted", stroke: "currentColor", d: `M${x(pointedAt)},${y(top)}V${y(0)}` });
  }
  keys.forEach((key, index) => {
    plot(svg, lines[index], key.dataset.colour, x, y);
    const point = pointedAt === null ? summary(lines[index], key.dataset.measure) : pointAt(lines[index], pointedAt);
    key.querySelector("b").textContent = pointLabel(point ?? {}, key.dataset.measure);
  });
  if (EVENTS.includes(measure)) {
    figure.querySelector(".unit").textContent = `/${range === "live" ? "s" : "min"}`;
    figure.querySelector(".end").textContent = pointedAt === null ? "totals:" : "";
  }
}

function drawRow(row, queue) {
  for (const cell of row.querySelectorAll("[data-rate]")) {
    const latest = liveSeries([queue], cell.dataset.rate).at(-1);
    cell.textContent = pointLabel(latest);
    cell.classList.toggle("muted", !latest.value);
  }
  for (const svg of row.querySelectorAll(".spark")) {
    const { width, height } = svg.viewBox.baseVal;
    const points = liveSeries([queue], "due");
    const top = Math.max(LOWEST_SPARK_TOP, ceiling(points));
    svg.replaceChildren();
    if (!points.some(({ value }) => value)) continue;
    plot(svg, points, "blue", timeScale(liveWindow(queue), 0, width), (value) => (1 - value / top) * height);
  }
}

const sampledRows = (page = document) => [...page.querySelectorAll("[data-sample]")];
const shownQueues = () => sampledRows().map((row) => row.dataset.queue);

function drawCharts() {
  const charts = document.getElementById("charts");
  const queues = shownQueues();
  if (!charts || !queues.length) return;
  const live = liveWindow(queues[0]);
  const shown = range === "live" ? live : pastWindow(live);
  // What lies before the first figures is left blank.
  const first = Math.max(shown.end - shown.span, Math.min(knownFrom(), liveSeries(queues, "pending")[0].at));
  const unknown = unknownStretches(queues, range !== "live").filter(([, to]) => to > first + 1000);
  for (const figure of charts.querySelectorAll(".chart")) drawChart(figure, queues, shown, unknown);
  for (const tab of charts.querySelectorAll("[data-range]")) {
    if (tab.dataset.range === range) tab.setAttribute("aria-current", "true");
    else tab.removeAttribute("aria-current");
  }
  const problem = range !== "live" && historyProblem();
  const grey = unknown.length ? "Grey is unknown: a shard was down or restarted, or this page was not watching." : "";
  document.getElementById("charts-note").textContent = problem ? `History cannot be read: ${problem}.` : grey;
}

async function drawWithHistory() {
  drawCharts();
  const wanted = range !== "live" && document.getElementById("charts");
  if (wanted && (await loadHistory(shownQueues(), SPANS_MS[range]))) drawCharts();
}

export function record(page) {
  const rows = sampledRows(page);
  if (!rows.length) return;
  addSample(rows);
  for (const row of sampledRows()) drawRow(row, row.dataset.queue);
  drawWithHistory();
}

function followPointer(event) {
  const box = event.target.closest?.(".chart svg")?.getBoundingClientRect();
  const before = pointed;
  pointed = box ? Math.min(Math.max((event.clientX - box.left - LEFT) / (box.width - LEFT), 0), 1) : null;
  if (pointed !== before) drawCharts();
}

document.addEventListener("click", (event) => {
  const tab = event.target.closest?.("[data-range]");
  if (!tab) return;
  event.preventDefault();
  sessionStorage.setItem(STORE, (range = tab.dataset.range));
  drawWithHistory();
});
for (const event of ["pointermove", "pointerdown"]) document.addEventListener(event, followPointer);
addEventListener("resize", drawCharts);
