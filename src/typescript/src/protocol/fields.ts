/**
 * Steps through the fields of a serialized message, and allocates nothing.
 *
 * Decoding a whole delivery costs more than the rest of a worker's work on it. The consumer needs
 * only its lease token, and many handlers only its payload.
 */

import { WireType } from "@bufbuild/protobuf/wire";

// Each use of a name that a CommonJS module re-exports goes through a getter.
const { Varint, Bit64, Bit32, LengthDelimited } = WireType;

export class Fields {
  /** The present field's number, and where its value lies. */
  number = 0;
  start = 0;
  end: number;
  readonly #data: Uint8Array;
  readonly #limit: number;

  constructor(data: Uint8Array, start = 0, end = data.length) {
    this.#data = data;
    this.end = start;
    this.#limit = end;
  }

  /** False after the last field. */
  next(): boolean {
    if (this.end >= this.#limit) return false;
    const tag = this.#varint();
    const wireType = tag & 7;
    const length = wireType === LengthDelimited ? this.#varint() : 0;
    this.number = tag >>> 3;
    this.start = this.end;
    if (wireType === Varint) this.#varint();
    else if (wireType === Bit64) this.end += 8;
    else if (wireType === Bit32) this.end += 4;
    else this.end += length;
    return true;
  }

  /** Goes on to the next field of this number. False if there is none. */
  seek(number: number): boolean {
    while (this.next()) if (this.number === number) return true;
    return false;
  }

  /** Its low 32 bits. */
  #varint(): number {
    let value = 0;
    for (let shift = 0; ; shift += 7) {
      const byte = this.#data[this.end++] ?? 0;
      if (shift < 32) value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value >>> 0;
    }
  }
}
