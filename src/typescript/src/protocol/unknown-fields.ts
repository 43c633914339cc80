/** Protobuf drops a misspelt field in silence. In a filter, that would widen a bulk action. */

import type { DescMessage } from "@bufbuild/protobuf";
import { InvalidArgument } from "../errors.js";

export function refuseUnknownFields(message: DescMessage, given: unknown): void {
  if (typeof given !== "object" || given === null || given instanceof Date) {
    throw new InvalidArgument(`a ${message.name} must be an object with that message's fields`);
  }
  for (const [name, value] of Object.entries(given)) {
    if (value === undefined || name.startsWith("$")) continue;
    const member = message.members.find(({ localName }) => localName === name);
    if (!member) {
      const known = message.members.map(({ localName }) => localName).join(", ");
      throw new InvalidArgument(`${message.name} has no field ${name}; it has: ${known}`);
    }
    if (member.kind === "oneof") {
      const field = member.fields.find(({ localName }) => localName === value?.case);
      if (!field && Object.values(value ?? {}).some((each) => each !== undefined)) {
        const cases = member.fields.map(({ localName }) => localName).join(", ");
        throw new InvalidArgument(`${name} must be { case, value }, with one of: ${cases}`);
      }
      if (field?.message) refuseUnknownFields(field.message, value.value);
    } else if (member.message) {
      const values = member.fieldKind === "message" ? [value] : Object.values(value ?? []);
      for (const each of values) refuseUnknownFields(member.message, each);
    }
  }
}
