import assert from "node:assert/strict";
import { it } from "node:test";
import type { DescMethod, Message } from "@bufbuild/protobuf";
import { DeadlineExceeded, Unavailable } from "../dist/node/errors.js";
import { persist, type Transport } from "../dist/node/protocol/transport.js";

it("a pause that outlasts the deadline does not hide the cause", async () => {
  const bounds = { deadline: Number.POSITIVE_INFINITY };
  const transport: Transport = {
    routerCount: 1,
    isClosed: false,
    async attempt() {
      if (!bounds.deadline) throw new DeadlineExceeded("too late");
      setTimeout(() => Object.assign(bounds, { deadline: 0 }));
      throw new Unavailable("no router answers");
    },
    close() {},
  };
  const method = { name: "GetTask" } as DescMethod;
  await assert.rejects(persist(transport, method, {} as Message, bounds), Unavailable);
});
