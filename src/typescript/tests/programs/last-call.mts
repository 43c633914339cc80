// Each wire loses its last call while a health check is unanswered, and is closed for that.
import { once } from "node:events";
import { createServer, type ServerHttp2Stream } from "node:http2";
import type { AddressInfo } from "node:net";
import { mock } from "node:test";
import { TaskService } from "../../dist/node/gen/shardq/v1/task_service_pb.js";
import { Connection } from "../../dist/node/grpc/connection.js";

const WIRES = 20;
const HEALTH_CHECK_MS = 10_000;

function refuse(stream: ServerHttp2Stream, status: number): void {
  const headers = { "content-type": "application/grpc", "grpc-status": status };
  stream.respond(headers, { endStream: true });
}

mock.timers.enable({ apis: ["setInterval"] });
const server = createServer().on("session", (session) => {
  let held: ServerHttp2Stream | undefined;
  session.on("stream", (stream, headers) => {
    stream.on("error", () => {}).resume();
    if (headers[":path"]?.endsWith("/Pull")) {
      held = stream;
      mock.timers.tick(HEALTH_CHECK_MS);
    } else if (held) refuse(held, 14);
    else refuse(stream, 12);
  });
});
await once(server.listen(0, "127.0.0.1"), "listening");
const addresses = [`127.0.0.1:${(server.address() as AddressInfo).port}`];
const connection = new Connection({ addresses, headers: {}, tls: undefined });
for (let wire = 0; wire < WIRES; wire++) {
  const { call, failure } = connection.openStream(TaskService.method.pull, {});
  console.log(failure(await call.ended).name);
}
server.close();
