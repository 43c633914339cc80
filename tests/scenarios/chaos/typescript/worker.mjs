// A worker on the TypeScript SDK. The SDK extends and repeats by itself, so the history has each
// outcome that a handler gave, with the cluster's last answer to it.
import { setTimeout as sleep } from "node:timers/promises";
import * as shardq from "../../../../src/typescript/dist/node/index.js";
import { begin, micros, soon, terms } from "./history.mjs";

const DELAY_MS = 250;
const ROOM_MS = 200;
const settling = new WeakMap();
// By queue: the tasks that it holds, and the most that it has held since its last note of room.
const held = new Map();
let mostHeld = 0;

function decide(task) {
  const luck = Math.random();
  const later = { delay: DELAY_MS * 1000 };
  if (luck < 0.05) return [{ action: "fail", ...later }, new shardq.Retry("", { delay: DELAY_MS })];
  if (luck < 0.08) return [{ action: "release", ...later }, new shardq.NotNow({ delay: DELAY_MS })];
  if (luck < 0.09 && !task.group) {
    return [{ action: "fail", permanent: true }, new shardq.Fail("hopeless")];
  }
  // The result names the lease, so the stored task tells which `complete` took effect.
  const result = task.message.leaseToken.slice(-16);
  return [{ action: "complete", result }, Buffer.from(result)];
}

async function handle(input, task) {
  const { queue, group, key, id, leaseToken: token, dueTime, leaseExpireTime } = task.message;
  const expires = micros(leaseExpireTime);
  const lease = { token, granted: expires - terms.lease, expires };
  const payload = Buffer.from(input).toString();
  begin("delivery", { start: soon(), queue, group, key, id, payload, due: micros(dueTime), ...lease });
  held.set(queue, (held.get(queue) ?? 0) + 1);
  mostHeld = Math.max(mostHeld, held.get(queue));
  // Leases must last a while for an overlap to show.
  await sleep(Math.random() * 60);
  const [facts, outcome] = decide(task);
  settling.set(task, begin("settle", { token, result: "", delay: 0, ...facts }));
  return outcome;
}

const worker = new shardq.Worker(new shardq.Client(terms.target));
for (const queue of [terms.own, terms.plain, terms.grouped]) {
  const definition = shardq.task(queue, { input: shardq.bytes, output: shardq.bytes });
  worker.handle(definition, { concurrency: terms.window, lease: terms.lease / 1000 }, handle);
}
worker.onSettled((task, answer) => {
  held.set(task.queue, held.get(task.queue) - 1);
  settling.get(task)({ outcome: answer.toUpperCase() });
});

let endRoom = begin("room", { style: "typescript" });
setInterval(() => {
  endRoom({ unused: terms.window - mostHeld });
  mostHeld = Math.max(0, ...held.values());
  endRoom = begin("room", { style: "typescript" });
}, ROOM_MS).unref();

await worker.run();
