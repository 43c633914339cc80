/** Spans by OpenTelemetry's messaging conventions, joined by W3C context in tasks' headers. */

import {
  type Attributes,
  type Context,
  context,
  ProxyTracerProvider,
  propagation,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  type SpanOptions,
  SpanStatusCode,
  trace,
} from "@opentelemetry/api";
import { messageOf } from "../errors.js";
import type { NewTask, Task } from "../gen/shardq/v1/task_pb.js";

const NO_PROVIDER = new ProxyTracerProvider().getDelegate();

export function isTracing(): boolean {
  const provider = trace.getTracerProvider();
  return !(provider instanceof ProxyTracerProvider && provider.getDelegate() === NO_PROVIDER);
}

/** Headers that the caller has set stay as they are, and so does a whole trace context. */
export function stampTrace(tasks: readonly NewTask[]): void {
  const carrier: Record<string, string> = {};
  propagation.inject(context.active(), carrier);
  for (const task of tasks) {
    if (!("traceparent" in task.headers)) task.headers = { ...carrier, ...task.headers };
  }
}

/** A producer's span. Each task gets the headers that lead back to it. */
export function sending<T>(
  operation: string,
  tasks: readonly NewTask[],
  send: () => Promise<T>,
  topic?: string,
): Promise<T> {
  if (!isTracing()) return send();
  const queues = new Set(tasks.map((task) => topic ?? task.queue));
  const [destination = ""] = queues.size === 1 ? queues : [];
  const options = { kind: SpanKind.PRODUCER, attributes: { "messaging.operation.type": "send" } };
  return inSpan(operation, destination, tasks.length, options, context.active(), () => {
    stampTrace(tasks);
    return send();
  });
}

/** A handler's span: the child of its task's producer, or linked to those of a batch. */
export function processing<T>(tasks: readonly Task[], work: (span: Span) => Promise<T>) {
  const origins = tasks.map((task) => propagation.extract(ROOT_CONTEXT, task.headers));
  const producers = origins.flatMap((origin) => trace.getSpanContext(origin) ?? []);
  const attributes: Attributes = { "messaging.operation.type": "process" };
  const alone = tasks.length === 1 ? tasks[0] : undefined;
  if (alone) {
    attributes["messaging.message.id"] = alone.id;
    attributes["shardq.task.attempt"] = alone.attempt;
  }
  if (alone?.chain) {
    attributes["messaging.message.conversation_id"] = alone.chain.id;
    attributes["shardq.chain.step"] = alone.chain.step;
  }
  const links = producers.map((producer) => ({ context: producer }));
  const options = { kind: SpanKind.CONSUMER, attributes, links };
  const parent = (alone && origins[0]) || ROOT_CONTEXT;
  return inSpan("process", tasks[0]?.queue ?? "", tasks.length, options, parent, work);
}

export function recordFailure(span: Span, error: unknown): void {
  span.setAttribute("error.type", error instanceof Error ? error.constructor.name : typeof error);
  span.setStatus({ code: SpanStatusCode.ERROR, message: messageOf(error) });
  span.recordException(error instanceof Error ? error : messageOf(error));
}

function inSpan<T>(
  operation: string,
  destination: string,
  count: number,
  options: SpanOptions,
  parent: Context,
  work: (span: Span) => Promise<T>,
): Promise<T> {
  const attributes = {
    "messaging.system": "shardq",
    "messaging.operation.name": operation,
    ...(destination && { "messaging.destination.name": destination }),
    ...(count > 1 && { "messaging.batch.message_count": count }),
    ...options.attributes,
  };
  const name = `${operation} ${destination}`.trim();
  const tracer = trace.getTracer("shardq");
  return tracer.startActiveSpan(name, { ...options, attributes }, parent, async (span) => {
    try {
      return await work(span);
    } catch (error) {
      recordFailure(span, error);
      throw error;
    } finally {
      span.end();
    }
  });
}
