import assert from "node:assert/strict";
import { it } from "node:test";
import { SpanStatusCode } from "@opentelemetry/api";
import {
  InMemorySpanExporter,
  NodeTracerProvider,
  SimpleSpanProcessor,
} from "@opentelemetry/sdk-trace-node";
import { Done, Fail, newTask } from "shardq";
import { client, eventually, newQueue, work } from "./support.js";

// The last of the tests, since a provider stays for the rest of the process.
it("a trace goes from an enqueue through its handler to a follow-up", async (test) => {
  const [first, second] = [newQueue(), newQueue()];
  assert.deepEqual((await (await client.enqueue(newQueue(), 1)).get()).headers, {});
  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  work(test, (worker) =>
    worker
      .handle(first, () => new Done(1, { followUps: [newTask(second, 1)] }))
      .handle(second, () => new Fail("no")),
  );
  await client.enqueue(first, 1);
  await eventually(() => exporter.getFinishedSpans().length === 3);
  const [sent, handled, followed] = [
    `enqueue ${first}`,
    `process ${first}`,
    `process ${second}`,
  ].map((name) => exporter.getFinishedSpans().find((span) => span.name === name));
  assert.ok(sent && handled && followed);
  assert.equal(handled.parentSpanContext?.spanId, sent.spanContext().spanId);
  assert.equal(followed.parentSpanContext?.spanId, handled.spanContext().spanId);
  assert.deepEqual([handled.status.code, followed.status.code], [0, SpanStatusCode.ERROR]);
});
