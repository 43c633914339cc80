// Enqueues one task, due in a second.
import { EnqueueRequest, enqueueOutcomeToJSON } from "../gen/shardq/v1/task_service.js";
import { connect, metadata } from "./router.js";

const [queue, key, payload] = process.argv.slice(2);
if (payload === undefined) {
  console.error("usage: producer QUEUE KEY PAYLOAD");
  process.exit(2);
}

const client = connect();
// The key makes the call safe to repeat: a second one answers DUPLICATE.
const request = EnqueueRequest.create({
  tasks: [{ queue, key, payload: Buffer.from(payload), delay: { seconds: 1 } }],
});
client.enqueue(request, metadata, { deadline: Date.now() + 30_000 }, (error, response) => {
  client.close();
  if (error) throw error;
  console.log(enqueueOutcomeToJSON(response.results[0].outcome));
});
