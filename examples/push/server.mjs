// A worker with no shardq code: `shardq push greet http://127.0.0.1:8080/` sends it the tasks.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

createServer(async (request, response) => {
  const { name, busy } = (await json(request).catch(() => null)) ?? {};
  if (typeof name !== "string") {
    response.writeHead(410).end("a task needs a name"); // Dead at once.
  } else if (busy && request.headers["shardq-attempt"] === "1") {
    response.writeHead(503, { "retry-after": "1" }).end("busy"); // Again in a second.
  } else {
    response.writeHead(200, { "content-type": "application/json" });
    response.end(JSON.stringify(`Hello, ${name}`)); // Done, with this result.
  }
}).listen(process.env.PORT ?? 8080, process.env.HOST ?? "127.0.0.1");
