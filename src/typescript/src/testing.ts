/** `shardq/testing`: a real cluster for a test suite, from `shardq dev`. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Client } from "./client/client.js";
import { messageOf, Unavailable } from "./errors.js";
import { type Duration, toProtoDuration } from "./values/durations.js";
import { settlesWithin } from "./values/timers.js";

const START_MS = 120_000;
const KEPT_OUTPUT = 4000;

export interface TestClusterOptions {
  /** The full `shardq` command, from the Python package. Default: the one on `PATH`. */
  command?: string;
  /** Default: 1. */
  shards?: number;
  /** Keeps tasks in this database, and starts no private Postgres. */
  postgres?: string;
}

export interface TestCluster {
  /** For `new Client()`, or as `SHARDQ_TARGET`. */
  readonly target: string;
  /** For `new FetchClient()`, and the console. */
  readonly url: string;
  readonly client: Client;
  /** Moves the cluster's time forward. What was delayed for that long is then due. */
  advance(duration: Duration): Promise<void>;
  /** Stops the cluster and deletes its folder. The process's exit stops it too. */
  stop(): Promise<void>;
}

export async function startCluster(options: TestClusterOptions = {}): Promise<TestCluster> {
  const { command = "shardq", shards = 1, postgres } = options;
  const folder = await mkdtemp(join(tmpdir(), "shardq-test-"));
  const flags = [
    ...["dev", "--json", "--test-clock", "--shards", String(shards), "--data", folder],
    ...["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"],
    ...(postgres ? ["--postgres", postgres] : []),
  ];
  const child = spawn(command, flags, { stdio: ["ignore", "pipe", "pipe"] });
  let output = "";
  child.stderr.on("data", (chunk) => {
    output = (output + chunk).slice(-KEPT_OUTPUT);
  });
  const ended = once(child, "close").catch((error) => {
    output = `${messageOf(error)}; install the Python package shardq, or name its command`;
  });
  const kill = () => child.kill();
  process.once("exit", kill);
  const handles = [child, child.stdout as Socket, child.stderr as Socket];

  async function stop(): Promise<void> {
    process.off("exit", kill);
    if (child.pid) for (const handle of handles) handle.ref();
    kill();
    await ended;
    await rm(folder, { recursive: true, force: true });
  }

  const announced = Promise.race([
    once(createInterface(child.stdout), "line"),
    ended.then(() => []),
  ]);
  const [line] = (await settlesWithin(announced, START_MS)) ? await announced : [];
  if (!line) {
    await stop();
    throw new Unavailable(
      `\`${command} dev\` did not start: ${output.trim() || "it took too long"}`,
    );
  }
  // A cluster that a test forgets to stop must not keep the process alive.
  for (const handle of handles) handle.unref();
  const { target, http: url } = JSON.parse(line) as { target: string; http: string };
  const client = new Client({ target, token: "", tls: false });
  return {
    target,
    url,
    client,
    async advance(duration) {
      await client.rpc("AdvanceClock", { duration: toProtoDuration(duration, "the duration") });
    },
    stop() {
      client.close();
      return stop();
    },
  };
}
