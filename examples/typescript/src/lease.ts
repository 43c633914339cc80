import { setTimeout as sleep } from "node:timers/promises";
import { type ServiceError, status } from "@grpc/grpc-js";
import {
  type DeepPartial,
  Settlement,
  SettleOutcome,
  type SettleResult,
  type Task,
} from "../gen/shardq/v1/task.js";
import type { TaskServiceClient } from "../gen/shardq/v1/task_service.js";
import { handle } from "./handler.js";
import { metadata } from "./router.js";

type Action = DeepPartial<Settlement>;

/** Tells the errors that a repeat would only meet again. */
export function isRefusal(error: unknown): boolean {
  const refusals = [status.INVALID_ARGUMENT, status.UNAUTHENTICATED, status.PERMISSION_DENIED];
  return refusals.includes((error as ServiceError).code);
}

/** One delivered task. */
export class Lease {
  private readonly interruption = new AbortController();
  private graceOver = false;

  constructor(
    private readonly client: TaskServiceClient,
    private readonly task: Task,
  ) {}

  /** Extends the lease while the handler works, then settles it. Never rejects. */
  async run(): Promise<void> {
    // A third of the lease, but at most 1 s, since a broken stream cuts leases to 5 s.
    const third = (this.task.leaseExpireTime!.getTime() - Date.now()) / 3;
    const timer = setInterval(() => this.extend(), Math.min(Math.max(third, 100), 1000));
    const action = await this.attempt();
    clearInterval(timer);
    let result = await this.settle(action);
    if (result?.outcome === SettleOutcome.SETTLE_OUTCOME_REJECTED) {
      result = await this.settle({ fail: { error: result.error } });
    }
    if (result?.outcome !== SettleOutcome.SETTLE_OUTCOME_APPLIED) {
      const outcome = result ? SettleOutcome[result.outcome] : "no answer";
      console.error(`task ${this.task.id} was not settled: ${outcome}`);
    }
  }

  /** Interrupts the handler, so that `run` hands the task back. */
  abandon(): void {
    this.graceOver = true;
    this.interruption.abort();
  }

  private async attempt(): Promise<Action> {
    const { signal } = this.interruption;
    try {
      signal.throwIfAborted();
      const result = JSON.stringify((await handle(this.task, signal)) ?? null);
      return { complete: { result: Buffer.from(result) } };
    } catch (error) {
      // An interruption is not the task's fault.
      return signal.aborted ? { release: {} } : { fail: { error: String(error) } };
    }
  }

  private async extend(): Promise<void> {
    try {
      const { outcome } = await this.send({ extend: {} });
      if (outcome !== SettleOutcome.SETTLE_OUTCOME_APPLIED) {
        this.interruption.abort(); // The task was cancelled, or the lease is stale.
      }
    } catch (error) {
      console.error(`cannot extend ${this.task.id}: ${error}`);
    }
  }

  /** Repeats a settlement for up to 30 s. Gives null if no answer came. */
  private async settle(action: Action): Promise<SettleResult | null> {
    for (const giveUp = Date.now() + 30_000; ; await sleep(1000)) {
      try {
        return await this.send(action);
      } catch (error) {
        console.error(`cannot settle: ${error}`);
        if (isRefusal(error) || this.graceOver || Date.now() > giveUp) return null;
      }
    }
  }

  private send(action: Action): Promise<SettleResult> {
    const settlements = [Settlement.create({ leaseToken: this.task.leaseToken, ...action })];
    const deadline = Date.now() + 5000;
    return new Promise((resolve, reject) =>
      this.client.settle({ settlements }, metadata, { deadline }, (error, response) =>
        error ? reject(error) : resolve(response.results[0]),
      ),
    );
  }
}
