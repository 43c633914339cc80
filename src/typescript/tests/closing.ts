import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { join } from "node:path";
import { it } from "node:test";
import { promisify } from "node:util";

it("a connection that is closed as an answer arrives does not corrupt Node's heap", async () => {
  const program = join(__dirname, "programs/last-call.mjs");
  // With these, glibc notices a use of freed memory sooner.
  const GLIBC_TUNABLES = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165";
  const options = { env: { ...process.env, GLIBC_TUNABLES }, timeout: 60_000 };
  const { stdout } = await promisify(execFile)(process.execPath, [program], options);
  assert.deepEqual(stdout.trim().split("\n"), Array(20).fill("Unavailable"));
});
