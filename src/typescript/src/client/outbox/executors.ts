/** Runs the outbox's one statement in the caller's transaction. */

import { InvalidArgument } from "../../errors.js";

/**
 * Runs one statement, and resolves to its rows or to an object with `rows`. `text` has `$1` for
 * the value. `parts` is the text around the value, for a library that takes a tagged template.
 */
export type RunStatement = (
  text: string,
  values: string[],
  parts: TemplateStringsArray,
) => PromiseLike<unknown>;

/** A client of `pg`, or a function that runs one statement. */
export type Executor =
  | { query(text: string, values: string[]): PromiseLike<unknown>; totalCount?: never }
  | RunStatement;

/** Writes calls, given as JSON. If one is invalid it writes none, and says which and why. */
export type AddCalls = (calls: string) => Promise<{ index: number; problem: string } | undefined>;

const PARTS = ((parts: TemplateStringsArray, _: string) =>
  parts)`SELECT shardq._add_all(${"calls"}) AS invalid`;

export function runnerFor(executor: Executor): AddCalls {
  const run = statementRunner(executor);
  return async (calls) => {
    const answer = await run(PARTS.join("$1"), [calls], PARTS);
    const rows = Array.isArray(answer) ? answer : (answer as { rows?: unknown[] } | null)?.rows;
    const invalid = (rows?.[0] as { invalid?: string | null } | undefined)?.invalid;
    if (invalid === null) return undefined;
    if (invalid === undefined) {
      throw new InvalidArgument("the function given to within() must return the statement's rows");
    }
    // The function's answer is the index, a space and the problem.
    const space = invalid.indexOf(" ");
    return { index: Number(invalid.slice(0, space)), problem: invalid.slice(space + 1) };
  };
}

function statementRunner(executor: Executor): RunStatement {
  if (typeof executor === "function") return executor;
  if (typeof executor?.query !== "function") {
    throw new InvalidArgument("within() takes a client of pg, or a function that runs a statement");
  }
  if ("totalCount" in executor) {
    throw new InvalidArgument(
      "a pool would write outside your transaction; give within() the client from pool.connect()",
    );
  }
  return (text, values) => executor.query(text, values);
}
