/** What producers and workers agree on about a kind of task. It holds no handler. */

import { InvalidArgument } from "../errors.js";
import { checkedText, refuseUnknown } from "../values/checks.js";
import type { Schema } from "../values/schemas.js";

/**
 * A producer gives an `Input`, which a handler gets as `Parsed`. The handler returns a `Returned`,
 * which a caller gets as `Result`. The two of a pair differ only if its schema transforms.
 */
export interface TaskDefinition<
  Input = unknown,
  Returned = unknown,
  Parsed = Input,
  Result = Returned,
> {
  readonly queue: string;
  readonly input?: Schema<Input, Parsed> | undefined;
  readonly output?: Schema<Returned, Result> | undefined;
}

/** A definition, or just a queue's name for any JSON. */
export type Target<Input = unknown, Returned = unknown, Parsed = Input, Result = Returned> =
  TaskDefinition<Input, Returned, Parsed, Result> | string;

/** Names a queue, and types its tasks: by schemas, or unchecked as `task<Input, Result>(queue)`. */
export function task<Input = unknown, Returned = unknown, Parsed = Input, Result = Returned>(
  queue: string,
  schemas: { input?: Schema<Input, Parsed>; output?: Schema<Returned, Result> } = {},
): TaskDefinition<Input, Returned, Parsed, Result> {
  refuseUnknown(schemas, ["input", "output"]);
  for (const [name, schema] of Object.entries(schemas)) {
    if (typeof schema?.["~standard"]?.validate !== "function") {
      throw new InvalidArgument(`the ${name} of ${queue} must be a Standard Schema, such as Zod's`);
    }
  }
  return { queue: checkedText(queue, "queue"), input: schemas.input, output: schemas.output };
}

export function definitionOf(target: Target): TaskDefinition {
  if (typeof target === "string") return { queue: target };
  if (typeof target?.queue === "string") return target;
  throw new InvalidArgument("expected a definition from task(), or a queue's name");
}
