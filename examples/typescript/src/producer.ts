// Usage: producer QUEUE KEY PAYLOAD. Enqueues one task, due in a second.
import { Client } from "shardq";

const [queue, key, payload] = process.argv.slice(2);
// The key makes the call safe to repeat: a second one answers DUPLICATE.
const { outcome } = await new Client().enqueue(queue, JSON.parse(payload), { key, delay: "1s" });
console.log(`ENQUEUE_OUTCOME_${outcome.toUpperCase()}`);
