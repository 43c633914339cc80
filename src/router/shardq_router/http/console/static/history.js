// The cluster's history of the queues on the page, by the minute, joined with the live samples.

import { EVENTS, GAP_MS, liveSeries } from "./samples.js";

export const MINUTE_MS = 60_000;
const ASK_EVERY_MS = 5_000;
const PATIENCE_MS = 15_000;
// The latest minutes are asked for again, since they may have become known.
const OVERLAP_MINUTES = 3;

// `minutes` has each minute's figures, or null if it is unknown, by its end on the router's clock.
// `running` has the same, so far, for minutes that are not yet recorded.
// `offset` turns that clock into the browser's.
let held = { subject: "", minutes: new Map(), running: new Map() };

export const historyProblem = () => held.problem ?? "";

// Resolves to whether anything may have changed.
export async function loadHistory(queues, spanMs) {
  const subject = `${spanMs} ${queues}`;
  if (held.subject !== subject) held = { subject, minutes: new Map(), running: new Map() };
  const mine = held;
  const now = Date.now();
  if (now - mine.askedAt < ASK_EVERY_MS) return false;
  mine.askedAt = now;
  const lacking = mine.loadedAt ? now - mine.loadedAt + OVERLAP_MINUTES * MINUTE_MS : spanMs;
  const minutes = Math.ceil(Math.min(lacking, spanMs) / MINUTE_MS);
  try {
    const query = new URLSearchParams({ queues, minutes });
    const response = await fetch(`/history?${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const answer = await response.json();
    mine.problem = answer.problem;
    if (answer.problem) return true;
    [mine.loadedAt, mine.offset] = [now, Date.now() - answer.now];
    mine.running.set(...answer.running);
    for (const [end, figures] of answer.minutes) {
      mine.minutes.set(end, figures);
      mine.running.delete(end);
    }
    for (const end of mine.minutes.keys()) if (end < answer.now - spanMs) mine.minutes.delete(end);
  } catch {
    mine.problem = "the router does not answer";
  }
  return true;
}

const pastMinutes = () => [...held.minutes].map(([end, figures]) => ({ at: end + held.offset, figures }));
const minuteOf = (at) => Math.ceil((at - held.offset) / MINUTE_MS) * MINUTE_MS;

// When the first minute that is known began. Infinity if none is.
export const knownFrom = () => Math.min(...pastMinutes().filter(({ figures }) => figures).map(({ at }) => at - MINUTE_MS));

// Events and peaks are those of a whole minute: what the samples show, or more if the cluster knows of more.
function byTheMinute(points, measure) {
  const isEvents = EVENTS.includes(measure);
  if (!isEvents && measure !== "peak") return points;
  return [...Map.groupBy(points, ({ at }) => minuteOf(at))].flatMap(([end, some]) => {
    const told = held.running.get(end)?.[measure];
    if (told === undefined && some.every(({ value }) => value === null)) return some;
    // A minute's first sample reaches back into the one before, whose events the cluster may have counted.
    const own = some.slice(held.minutes.get(end - MINUTE_MS) || held.running.get(end - MINUTE_MS) ? 1 : 0);
    const watched = isEvents ? [own.reduce((sum, { count = 0 }) => sum + count, 0)] : some.map(({ value }) => value);
    const value = Math.max(told ?? 0, ...watched);
    return some.map((point) => ({ ...point, value, count: point === some.at(-1) ? value : 0 }));
  });
}

// Live samples fill in the minutes that history lacks, the present one among them.
export function joinedSeries(queues, measure) {
  const live = liveSeries(queues, measure);
  const watched = new Set(live.map(({ at }) => minuteOf(at)));
  const past = pastMinutes()
    .filter(({ at, figures }) => figures || !watched.has(at - held.offset))
    .flatMap(({ at, figures }) => {
      const point = { at, value: figures?.[measure] ?? null, partial: measure === "due" && figures?.dueIsLowerBound };
      const counted = { ...point, count: point.value };
      // After an unknown minute the line starts where the grey ends.
      const resumes = figures && !held.minutes.get(at - held.offset - MINUTE_MS);
      return resumes ? [{ ...point, at: at - MINUTE_MS + 1 }, counted] : [counted];
    });
  const filling = live.filter(({ at }) => !held.minutes.get(minuteOf(at)));
  return [...past, ...byTheMinute(filling, measure)].sort((a, b) => a.at - b.at);
}

// The stretches [from, to] for which some shard's figures are lacking, oldest first.
export function unknownStretches(queues, withPast) {
  const live = liveSeries(queues, "pending");
  const watchedFrom = live.find(({ value }) => value !== null)?.at ?? Infinity;
  const past = withPast ? pastMinutes().filter(({ at, figures }) => !figures && at - MINUTE_MS < watchedFrom) : [];
  const stretches = [
    ...past.map(({ at }) => [at - MINUTE_MS, Math.min(at, watchedFrom)]),
    ...live.flatMap(({ at, partial }, index) => {
      const since = live[index - 1]?.at ?? at;
      const unwatched = at - since > GAP_MS && !(withPast && held.minutes.get(minuteOf(since + 1)));
      return partial || unwatched ? [[since, at]] : [];
    }),
  ].sort((a, b) => a[0] - b[0]);
  const joined = [];
  for (const [from, to] of stretches) {
    if (joined.at(-1)?.[1] >= from) joined.at(-1)[1] = Math.max(joined.at(-1)[1], to);
    else joined.push([from, to]);
  }
  return joined;
}
