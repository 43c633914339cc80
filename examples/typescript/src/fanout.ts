// Handles tasks whose payload is a JSON list: starts a step for each item, and gathers the results.
// To stay short it takes one task at a time and exits on an error; worker.ts shows how to last.
import { promisify } from "node:util";
import {
  type DeepPartial,
  type FlowStep,
  Settlement,
  SettleOutcome,
  type Task,
  TaskState,
} from "../gen/shardq/v1/task.js";
import {
  ListStepsRequest,
  type ListStepsResponse,
  PullRequest,
  type PullResponse,
  type SettleResponse,
} from "../gen/shardq/v1/task_service.js";
import { connect, metadata } from "./router.js";

const STEPS_AT_ONCE = 500;

const [queue, stepQueue] = process.argv.slice(2);
if (stepQueue === undefined) {
  console.error("usage: fanout QUEUE STEP_QUEUE");
  process.exit(2);
}
const client = connect();
const call = <Response>(method: Function, request: object): Promise<Response> =>
  promisify(method).call(client, request, metadata, { deadline: Date.now() + 30_000 });

/** Gives false if it was not applied. One that is rejected fails the task. */
async function settle(task: Task, action: DeepPartial<Settlement>): Promise<boolean> {
  const settlements = [Settlement.create({ leaseToken: task.leaseToken, ...action })];
  const [{ outcome, error }] = (await call<SettleResponse>(client.settle, { settlements })).results;
  if (outcome === SettleOutcome.SETTLE_OUTCOME_REJECTED) await giveUp(task, error);
  return outcome === SettleOutcome.SETTLE_OUTCOME_APPLIED;
}

const giveUp = (task: Task, error: string) => settle(task, { fail: { error, permanent: true } });

/** By name. After a revival, the failures that may run again are left out. */
async function readSteps({ queue, key, group, flow }: Task): Promise<Map<string, FlowStep>> {
  const steps = new Map<string, FlowStep>();
  if (!flow) return steps;
  const request = ListStepsRequest.create({ queue, key, group, pageSize: 1000, includeResults: true });
  do {
    const page = await call<ListStepsResponse>(client.listSteps, request);
    for (const step of page.steps) {
      const reruns = flow.rerunAfter < step.event && step.event <= flow.rerunUntil;
      if (step.state === TaskState.TASK_STATE_DONE || !reruns) steps.set(step.name, step);
    }
    request.pageToken = page.nextPageToken;
  } while (request.pageToken);
  return steps;
}

/** Runs at each delivery, and decides from the record alone, so a crash anywhere is harmless. */
async function advance(task: Task): Promise<unknown> {
  let wanted;
  try {
    wanted = (JSON.parse(task.payload.toString()) as unknown[]).map((item, index) => ({
      name: `item ${index}`,
      task: { queue: stepQueue, payload: Buffer.from(JSON.stringify(item)) },
    }));
  } catch (error) {
    return giveUp(task, `the payload must be a JSON list: ${error}`);
  }
  const recorded = await readSteps(task);
  const missing = wanted.filter(({ name }) => !recorded.has(name));
  if (missing.length > 0 || task.flow?.open) {
    while (missing.length > STEPS_AT_ONCE) {
      if (!(await settle(task, { spawn: { steps: missing.splice(0, STEPS_AT_ONCE) } }))) return;
    }
    // The wait ends the lease. The task comes again when no step is open.
    return settle(task, { spawn: { steps: missing, wait: {} } });
  }
  const steps = wanted.map(({ name }) => recorded.get(name)!);
  const failed = steps.find(({ state }) => state !== TaskState.TASK_STATE_DONE);
  if (failed) return giveUp(task, `${failed.name} failed: ${failed.error}`);
  const results = steps.map(({ result }) => result.toString() || "null");
  return settle(task, { complete: { result: Buffer.from(`[${results.join(",")}]`) } });
}

const stream = client.pull(metadata);
const ask = () => stream.write(PullRequest.create({ queues: [queue], wait: { seconds: 10 } }));
ask();
for await (const { tasks } of stream as AsyncIterable<PullResponse>) {
  for (const task of tasks) await advance(task);
  ask();
}
