/** The handle of a task that was enqueued in a transaction, and exists only once it is relayed. */

import { timestampMs } from "@bufbuild/protobuf/wkt";
import { DeadlineExceeded, FailedPrecondition, NotFound, withReason } from "../../errors.js";
import type { NewTask } from "../../gen/shardq/v1/task_pb.js";
import { REMEMBERED_MS } from "../../limits.js";
import type { TaskDefinition } from "../../model/definition.js";
import { nameOf } from "../../model/task.js";
import type { Bounds } from "../../protocol/transport.js";
import { sleep } from "../../values/timers.js";
import type { Caller } from "../caller.js";
import { TaskHandle } from "../handle.js";

const RELAY_POLL_MS = 50;

/** Until its call has arrived the task is not found, even if an earlier one has its key. */
export class OutboxHandle<Input, Returned, Result> extends TaskHandle<Input, Returned, Result> {
  readonly #caller: Caller;
  readonly #tenant: string;
  readonly #awaitedId: string;
  readonly #writeTime = Date.now();
  #hasArrived = false;

  /** The cluster remembers `awaitedId`, unless that is empty. */
  constructor(caller: Caller, definition: TaskDefinition, task: NewTask, awaitedId: string) {
    super(caller, definition, task);
    this.#caller = caller;
    this.#tenant = task.tenant;
    this.#awaitedId = awaitedId;
  }

  /** After a rollback the task never comes, so without a time-out the client's applies. */
  protected override async arrival(patience?: Bounds): Promise<void> {
    const bounds = Number.isFinite(patience?.deadline)
      ? (patience as Bounds)
      : this.#caller.bounds({ signal: patience?.signal });
    while (!this.#hasArrived) {
      try {
        await this.#requireArrival(bounds);
        this.#hasArrived = true;
      } catch (error) {
        if (!patience || !(error instanceof NotFound || error instanceof DeadlineExceeded)) {
          throw error;
        }
        if (performance.now() >= bounds.deadline) {
          throw new DeadlineExceeded(
            `${nameOf(this)} has not come from the outbox in time; ` +
              "has its transaction committed, and does a relay run?",
          );
        }
        await sleep(RELAY_POLL_MS, bounds.signal);
      }
    }
  }

  async #requireArrival(bounds: Bounds): Promise<void> {
    const names = { queue: this.queue, key: this.key, group: this.group };
    const { task } = await this.#caller.call("GetTask", names, bounds);
    if (this.#tenant && task?.tenant && task.tenant !== this.#tenant) {
      // Only the relay hears that the cluster refuses the call.
      const message = `another tenant has the ${nameOf(this)}; put the tenant into the key`;
      throw withReason(new FailedPrecondition(message), "KEY_OF_OTHER_TENANT");
    }
    if (!this.#awaitedId) return;
    // The cluster may have forgotten the id by now, so the task's own times must tell.
    const isForgotten = Date.now() - this.#writeTime > REMEMBERED_MS;
    if (isForgotten && !(task?.finishTime && timestampMs(task.finishTime) < this.#writeTime))
      return;
    await this.#caller.call("GetTask", { ...names, afterRequestId: this.#awaitedId }, bounds);
  }
}
