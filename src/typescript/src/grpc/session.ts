/** Opens an HTTP/2 session to a router's address. */

import { type LookupAddress, lookup } from "node:dns";
import { type ClientHttp2Session, connect } from "node:http2";
import type { LookupFunction } from "node:net";
import type { Endpoint } from "./endpoint.js";

const WINDOW_BYTES = 8 << 20;

export function openSession(address: string, { tls }: Endpoint): ClientHttp2Session {
  const options = {
    ...tls,
    // Any certificate that is trusted ends a chain, not only a root.
    allowPartialTrustChain: true,
    settings: { enablePush: false, initialWindowSize: WINDOW_BYTES },
    // In MB. Node refuses streams beyond it, and its default is less than one large task.
    maxSessionMemory: 1 << 20,
    autoSelectFamily: true,
    lookup: lookUpShuffled,
  };
  const session = connect(`${tls ? "https" : "http"}://${address}`, options);
  session.once("connect", () => session.destroyed || session.setLocalWindowSize(WINDOW_BYTES));
  return session;
}

/** A random order spreads clients over a name's addresses. IPv4 is the surer, and goes first. */
const lookUpShuffled: LookupFunction = (host, options, answer) => {
  lookup(host, { ...options, all: true }, (error, found: LookupAddress[] = []) => {
    const ranked = found.map((each) => ({ each, rank: each.family + Math.random() }));
    answer(
      error,
      ranked.sort((a, b) => a.rank - b.rank).map(({ each }) => each),
    );
  });
};
