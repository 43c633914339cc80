/** Random names of 128 bits. Made many at a time, they cost far less than a UUID each. */

const DIGITS = 32;
const AT_A_TIME = 64;
const HEX = new TextEncoder().encode("0123456789abcdef");

let digits = "";
let used = 0;

export function randomId(): string {
  if (used === digits.length) {
    const random = crypto.getRandomValues(new Uint8Array(DIGITS * AT_A_TIME));
    for (let at = 0; at < random.length; at++) {
      random[at] = HEX[(random[at] as number) & 15] as number;
    }
    digits = new TextDecoder().decode(random);
    used = 0;
  }
  used += DIGITS;
  return digits.slice(used - DIGITS, used);
}
