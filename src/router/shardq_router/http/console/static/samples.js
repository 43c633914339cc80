// The last minutes, as this tab saw them. Every refresh brings each queue's counts and running
// totals, and a rate is the difference between two of them.

export const KEPT_MS = 5 * 60_000;
export const GAP_MS = 30_000;
// Measures that count events. The others are levels.
export const EVENTS = ["enqueued", "completed", "failed"];
const STORE = "shardq-samples";

// Oldest first: {at, address, queues: {name: {missing, dueIsLowerBound, levels, totals}}}.
let samples = JSON.parse(sessionStorage.getItem(STORE) ?? "[]");
addEventListener("pagehide", () => sessionStorage.setItem(STORE, JSON.stringify(samples)));

function entry(sample, queue) {
  if (!sample) return null;
  if (Object.hasOwn(sample.queues, queue)) return sample.queues[queue];
  // Absent from this same page, it did not exist yet. Another page says nothing about it.
  return sample.address === location.href ? { levels: { pending: 0, due: 0, leased: 0, age: 0 } } : null;
}

// A level, or the events since the sample before. Null where it cannot be known: totals fall when a broker
// restarts or a shard is out of reach.
function reading(index, queue, measure) {
  const [before, now] = [entry(samples[index - 1], queue), entry(samples[index], queue)];
  if (!now) return null;
  if (!EVENTS.includes(measure)) return now.levels[measure === "peak" ? "pending" : measure];
  if (!before) return null;
  if (!before.totals || !now.totals) return 0;
  if (before.missing !== now.missing) return null;
  const elapsed = samples[index].at - samples[index - 1].at;
  const gained = now.totals[measure] - before.totals[measure];
  return gained < 0 || elapsed > GAP_MS ? null : gained;
}

// Points, oldest first. One that is `partial` is a lower bound: it lacks a shard, or counting stopped.
// For events, `value` is their rate a second, and `count` their number.
export function liveSeries(queues, measure) {
  return samples.map((sample, index) => {
    const values = queues.map((queue) => reading(index, queue, measure));
    const total = measure === "age" ? Math.max(...values) : values.reduce((a, b) => a + b, 0);
    const stopped = measure === "due" && queues.some((queue) => entry(sample, queue)?.dueIsLowerBound);
    const partial = stopped || Object.values(sample.queues).some(({ missing }) => missing);
    const point = { at: sample.at, value: values.includes(null) ? null : total, partial, live: true };
    if (point.value === null || !EVENTS.includes(measure)) return point;
    return { ...point, count: total, value: (total * 1000) / (sample.at - samples[index - 1].at) };
  });
}

export function addSample(rows) {
  const at = Date.now();
  const queues = Object.fromEntries(rows.map(({ dataset }) => [dataset.queue, JSON.parse(dataset.sample)]));
  // Two samples close together would make a wild rate.
  samples = samples.filter((each) => each.at > at - KEPT_MS && each.at < at - 1000);
  samples.push({ at, address: location.href, queues });
}
