// Every build generates the stubs anew from protos/, so they are never out of date.
// Node gets one CommonJS copy for both `import` and `require`, so `instanceof` holds between them.
import { spawnSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";

rmSync("dist", { recursive: true, force: true });
const steps = "buf generate && tsc && tsc -p tsconfig.web.json";
if (spawnSync(steps, { shell: true, stdio: ["ignore", 2, 2] }).status !== 0) process.exit(1);
writeFileSync("dist/web/package.json", '{ "type": "module", "sideEffects": false }\n');
