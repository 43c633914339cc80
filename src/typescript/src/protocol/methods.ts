/** The RPCs by name, their request ids, and whether a request may be sent twice. */

import type { DescMethod, Message, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { InvalidArgument } from "../errors.js";
import { AdminService } from "../gen/shardq/v1/admin_service_pb.js";
import { ChainService } from "../gen/shardq/v1/chain_service_pb.js";
import { TaskService } from "../gen/shardq/v1/task_service_pb.js";
import { randomId } from "../values/ids.js";

type Methods = typeof TaskService.method & typeof AdminService.method & typeof ChainService.method;

/** The RPCs that give one response for a request. */
export type RpcName =
  | {
      [Name in keyof Methods]: Methods[Name]["methodKind"] extends "unary"
        ? Capitalize<Name>
        : never;
    }[keyof Methods]
  | "Pull";
export type RequestOf<Name extends RpcName> = MessageInitShape<
  Methods[Uncapitalize<Name>]["input"]
>;
export type ResponseOf<Name extends RpcName> = MessageShape<Methods[Uncapitalize<Name>]["output"]>;

const METHODS = new Map(
  [TaskService, AdminService, ChainService]
    .flatMap((service) => service.methods)
    .filter((method) => method.methodKind === "unary" || method.name === "Pull")
    .map((method) => [method.name, method]),
);

export function methodNamed(name: string): DescMethod {
  const method = METHODS.get(name);
  if (!method) throw new InvalidArgument(`${name} is not the name of an RPC with one response`);
  return method;
}

interface Change {
  requestId: string;
  key?: string;
}

/** The parts of a request that take a request id. */
function changesIn(request: Message): Change[] {
  const parts = request as Partial<Change> & {
    task?: Change;
    tasks?: Change[];
    edits?: { edit: { value?: Change } }[];
  };
  if (parts.requestId !== undefined) return [parts as Change];
  if (parts.edits) return parts.edits.flatMap(({ edit }) => edit.value ?? []);
  return parts.tasks ?? (parts.task ? [parts.task] : []);
}

/** Gives each change an id, so that the request can be sent again until it is answered. */
export function stampRequestIds(request: Message): void {
  for (const change of changesIn(request)) change.requestId ||= randomId();
}

/** For a request that has its ids. A router of the previous release goes by the names alone. */
export function isRepeatable(method: DescMethod, request: Message): boolean {
  switch (method.name) {
    case "Enqueue":
    case "Publish":
    case "Call":
      return changesIn(request).every((task) => task.key);
    case "StartChain":
      return "id" in request && Boolean(request.id);
    default:
      return method.name !== "AdvanceClock";
  }
}
