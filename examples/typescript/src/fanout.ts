// Usage: fanout QUEUE STEP_QUEUE. For a task whose payload is a JSON list, starts a step for each
// item and gathers the results. It uses bare RPCs, as a program in any other language would.
import { Client, type RequestOf } from "shardq";
import { type FlowStep, SettleOutcome, type Task, TaskState } from "shardq/v1";

type Action = NonNullable<RequestOf<"Settle">["settlements"]>[number]["action"];

const STEPS_AT_ONCE = 500;

const [queue, stepQueue] = process.argv.slice(2);
const client = new Client();
const text = (data: Uint8Array) => Buffer.from(data).toString();

/** Gives false if it was not applied. One that is rejected fails the task. */
async function settle(task: Task, action: Action): Promise<boolean> {
  const settlements = [{ leaseToken: task.leaseToken, action }];
  const [{ outcome, error }] = (await client.rpc("Settle", { settlements })).results;
  if (outcome === SettleOutcome.REJECTED) await giveUp(task, error);
  return outcome === SettleOutcome.APPLIED;
}

const giveUp = (task: Task, error: string) =>
  settle(task, { case: "fail", value: { error, permanent: true } });

/** By name. After a revival, the failures that may run again are left out. */
async function readSteps({ queue, key, group, flow }: Task): Promise<Map<string, FlowStep>> {
  const steps = new Map<string, FlowStep>();
  if (!flow) return steps;
  const request = { queue, key, group, pageSize: 1000, includeResults: true, pageToken: "" };
  do {
    const page = await client.rpc("ListSteps", request);
    for (const step of page.steps) {
      const reruns = flow.rerunAfter < step.event && step.event <= flow.rerunUntil;
      if (step.state === TaskState.DONE || !reruns) steps.set(step.name, step);
    }
    request.pageToken = page.nextPageToken;
  } while (request.pageToken);
  return steps;
}

/** Runs at each delivery, and decides from the record alone, so a crash anywhere is harmless. */
async function advance(task: Task): Promise<unknown> {
  let wanted;
  try {
    wanted = (JSON.parse(text(task.payload)) as unknown[]).map((item, index) => ({
      name: `item ${index}`,
      kind: {
        case: "task" as const,
        value: { queue: stepQueue, payload: Buffer.from(JSON.stringify(item)) },
      },
    }));
  } catch (error) {
    return giveUp(task, `the payload must be a JSON list: ${error}`);
  }
  const recorded = await readSteps(task);
  const missing = wanted.filter(({ name }) => !recorded.has(name));
  if (missing.length > 0 || task.flow?.open) {
    while (missing.length > STEPS_AT_ONCE) {
      const steps = missing.splice(0, STEPS_AT_ONCE);
      if (!(await settle(task, { case: "spawn", value: { steps } }))) return;
    }
    // The wait ends the lease. The task comes again when no step is open.
    return settle(task, { case: "spawn", value: { steps: missing, wait: {} } });
  }
  const steps = wanted.map(({ name }) => recorded.get(name)!);
  const failed = steps.find(({ state }) => state !== TaskState.DONE);
  if (failed) return giveUp(task, `${failed.name} failed: ${failed.error}`);
  const results = steps.map(({ result }) => text(result) || "null");
  const result = Buffer.from(`[${results.join(",")}]`);
  return settle(task, { case: "complete", value: { result } });
}

for (;;) {
  const { tasks } = await client.rpc("Pull", { queues: [queue], wait: { seconds: 10n } });
  for (const task of tasks) await advance(task);
}
