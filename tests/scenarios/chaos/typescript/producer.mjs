// A producer on the TypeScript SDK: concurrent enqueues, duplicates and cancels, with its retries.
import { setTimeout as sleep } from "node:timers/promises";
import * as shardq from "../../../../src/typescript/dist/node/index.js";
import { begin, now, terms } from "./history.mjs";

// Longer than some faults and shorter than others, so that calls are repeated and do time out.
const client = new shardq.Client({ target: terms.target, timeout: "6s" });
const plain = shardq.task(terms.plain, { input: shardq.bytes });
const names = (key) => ({ queue: terms.plain, group: "", key });

async function record(kind, facts, call, refusals = []) {
  const end = begin(kind, facts);
  try {
    end({ outcome: (await call()).toUpperCase() });
  } catch (error) {
    if (refusals.includes(error.reason)) end({ refusal: error.reason });
    else if (!(error instanceof shardq.Unavailable || error instanceof shardq.DeadlineExceeded)) {
      begin("surprise", { what: `${kind} from TypeScript: ${error.stack}` });
    }
  }
}

function enqueue(key, delay) {
  const facts = { ...names(key), payload: key, mode: "KEEP", priority: 0, due: now() + delay * 1000 };
  const call = async () => (await client.enqueue(plain, Buffer.from(key), { key, delay })).outcome;
  return record("enqueue", facts, call);
}

function cancel(key) {
  const call = async () => (await client.cancel(plain, key)).state;
  // A node of the previous release does not take a cancel's request id.
  return record("cancel", names(key), call, ["NOT_FOUND", "UPGRADE_NEEDED"]);
}

for (let round = 0, began = now(); ; round++) {
  const keys = Array.from({ length: 8 }, (_, index) => `${began}-${round}-${index}`);
  const delay = [0, 0, 100, 2000][round % 4];
  await Promise.all(keys.map((key) => enqueue(key, delay)));
  if (round % 3 === 0) await Promise.all(keys.map((key) => enqueue(key, delay)));
  await cancel(keys[0]);
  await sleep(Math.random() * 800);
}
