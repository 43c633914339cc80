/** An address and its wires: one, unless that is retired or a proxy limits its calls. */

import type { Call } from "./call.js";
import type { Endpoint } from "./endpoint.js";
import { Wire } from "./wire.js";

// Long waits keep wires open that have been given up, and those must not pile up.
const MOST_RETIRED_WIRES = 8;
// For so long after a proxy has taken only one call on a connection, each call gets its own.
const ONE_CALL_MS = 60_000;

export class Router {
  shunnedUntil = 0;
  readonly #endpoint: Endpoint;
  #wires: Wire[] = [];
  #oneCallUntil = 0;

  constructor(
    readonly address: string,
    endpoint: Endpoint,
  ) {
    this.#endpoint = endpoint;
  }

  start(call: Call, mustServe: boolean): Wire {
    for (const wire of this.#wires) if (wire.tryStart(call)) return wire;
    const now = performance.now();
    if (this.#wires.some((wire) => wire.takesOneCall)) this.#oneCallUntil = now + ONE_CALL_MS;
    const room = this.#wires.at(-1)?.room ?? Number.POSITIVE_INFINITY;
    const oneCall = now < this.#oneCallUntil;
    const wire = new Wire(this.address, this.#endpoint, { mustServe, room, oneCall });
    this.#wires = [...this.#wires.filter((each) => !each.hasFailed), wire];
    wire.tryStart(call);
    return wire;
  }

  /** The address may lead to another router next time. */
  retire(wire: Wire): void {
    const retired = this.#wires.filter((each) => each.isRetired && !each.hasFailed);
    if (retired.length < MOST_RETIRED_WIRES) wire.retire();
  }

  close(message: string): void {
    for (const wire of this.#wires) wire.fail(message);
  }
}
