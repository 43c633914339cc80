// Usage: worker QUEUE... Echoes each payload, after as many milliseconds as its header says.
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, Worker } from "shardq";

const name = `${process.pid}@${hostname()}`;
const worker = new Worker(new Client(), { name, grace: `${process.env.GRACE_SECONDS ?? 20}s` });
for (const queue of process.argv.slice(2)) {
  worker.handle(queue, { concurrency: 10 }, async (input, { headers, signal }) => {
    if (input === undefined) throw new Error("the payload is empty");
    await sleep(Number(headers["sleep-ms"] ?? 0), null, { signal });
    return { worker: "typescript", echo: input };
  });
}
await worker.run();
