// The roles that protocol.py describes, for contestants in JavaScript.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

export const BATCH = 1000;
const BATCHES_AT_ONCE = 4;
const CALLERS = 64;
export const { BENCH_TARGET: TARGET, BENCH_QUEUE: QUEUE } = process.env;
export const requirePeer = createRequire(`${process.env.BENCH_PEERS}/`);

const now = () => BigInt(Math.round((performance.timeOrigin + performance.now()) * 1e6));
const payload = (due = 0n) => ({
  body: `${due}`.padStart(20, "0") + randomBytes(118).toString("hex"),
});

/** For a client that takes one batch a call. */
export async function sendSeveralAtOnce(times, send) {
  const keepSending = async () => {
    while (times-- > 0) await send();
  };
  await Promise.all(Array.from({ length: BATCHES_AT_ONCE }, keepSending));
}

async function work(contestant, isObserving) {
  let handled = 0;
  let reported = 0;
  await contestant.work(({ body }) => {
    handled++;
    if (isObserving) console.log(`delay ${now() - BigInt(body.slice(0, 20))}`);
  });
  console.log("ready");
  setInterval(() => {
    if (!isObserving && handled !== reported) console.log(`handled ${(reported = handled)}`);
  }, 10);
}

async function finish(producer) {
  await once(process.stdin, "data");
  while (!(await producer.isEmpty())) await sleep(5);
  console.log(`ended ${now()}`);
}

const PRODUCING = {
  setup: (producer) => producer.setup(),

  async batches(producer, count) {
    const bodies = Array.from({ length: BATCH }, () => payload());
    console.log(`began ${now()}`);
    await producer.enqueueBatches(bodies, count / BATCH);
    await finish(producer);
  },

  async singles(producer, count) {
    const [body, each] = [payload(), Math.floor(count / CALLERS)];
    const callers = (times) =>
      Promise.all(
        Array.from({ length: CALLERS }, async () => {
          for (let call = 0; call < times; call++) await producer.enqueue(body);
        }),
      );
    await callers(2);
    const began = performance.now();
    await callers(each);
    console.log(`rate ${(each * CALLERS * 1000) / (performance.now() - began)}`);
  },

  async paced(producer, count, rate, delay) {
    const began = performance.now();
    for (let number = 0; number < count; number++) {
      await sleep(Math.max(began + (number * 1000) / rate - performance.now(), 0));
      const due = now() + BigInt(delay * 1e9);
      const dueTime = delay ? new Date(Number(due / 1000000n)) : undefined;
      await producer.enqueue(payload(due), dueTime);
    }
    await finish(producer);
  },
};

/** `work(note)` starts a worker. `connect()` gives a producer. */
export async function main(contestant) {
  const [role, ...numbers] = process.argv.slice(2);
  if (role === "work" || role === "observe") return work(contestant, role === "observe");
  await PRODUCING[role](await contestant.connect(), ...numbers.map(Number));
  process.exit(0);
}
