/**
 * Which level of the API a request needs, by the options on its RPC and its fields in the protos.
 *
 * An older router would drop the newer fields in silence. So such a request is sent under its
 * level's method name, which that router lacks.
 */

import {
  type DescField,
  type DescMessage,
  type DescMethod,
  getOption,
  type Message,
} from "@bufbuild/protobuf";
import { type ReflectList, type ReflectMessage, reflect } from "@bufbuild/protobuf/reflect";
import { field_level, rpc_level } from "../gen/shardq/v1/task_pb.js";

/** A field that has a level, or that holds messages in which some field has one. */
interface Gate {
  field: DescField;
  level: number;
  inner: Gate[];
}

const rules = new Map<DescMethod, { least: number; gates: Gate[] }>();

/** 0 if every router takes it. */
export function levelOf(method: DescMethod, request: Message): number {
  let rule = rules.get(method);
  if (!rule) {
    rule = { least: getOption(method, rpc_level), gates: gatesOf(method.input) };
    rules.set(method, rule);
  }
  const { least, gates } = rule;
  return gates.length ? Math.max(least, levelIn(reflect(method.input, request), gates)) : least;
}

export function pathOf(method: DescMethod, level = 0): string {
  return `/${method.parent.typeName}/${method.name}${level ? `_level${level}` : ""}`;
}

function gatesOf(message: DescMessage): Gate[] {
  return message.fields.flatMap((field) => {
    const level = getOption(field, field_level);
    const inner = field.message ? gatesOf(field.message) : [];
    return level || inner.length ? [{ field, level, inner }] : [];
  });
}

function levelIn(message: ReflectMessage, gates: Gate[]): number {
  let highest = 0;
  for (const { field, level, inner } of gates) {
    if (!message.isSet(field)) continue;
    highest = Math.max(highest, level);
    if (!inner.length) continue;
    const value = message.get(field);
    const values = field.fieldKind === "message" ? [value] : (value as ReflectList).values();
    for (const each of values) highest = Math.max(highest, levelIn(each as ReflectMessage, inner));
  }
  return highest;
}
