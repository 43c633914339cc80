import { InvalidArgument } from "../errors.js";

/** The headers that say who calls. */
export function authorization(token: string): Record<string, string> {
  if (/[^ -~]/.test(token)) {
    throw new InvalidArgument("the token has a character that is not printable ASCII");
  }
  return token ? { authorization: `Bearer ${token}` } : {};
}
