/** Where the routers are and how to prove who we are: from options, else the environment. */

import { readFileSync } from "node:fs";
import { createSecureContext } from "node:tls";
import { InvalidArgument, messageOf } from "../errors.js";
import { authorization } from "../protocol/credentials.js";

const DEFAULT_TARGET = "127.0.0.1:7470";
const ADDRESS = /^(?:\[[^\s\]]+\]|[^\s:/@#?]+):(\d{1,5})$/;
const SWITCH = new Map(Object.entries({ 1: true, true: true, 0: false, false: false }));

/** Each that is left out comes from the variable of its name, such as `SHARDQ_TLS_CA`. */
export interface EndpointOptions {
  /** Routers' addresses, separated by commas. */
  target?: string | undefined;
  token?: string | undefined;
  /** Whether to use TLS. Any of the files below turns it on. */
  tls?: boolean | undefined;
  /** The path of a PEM file with the authorities to trust, in place of Node's. */
  tlsCa?: string | undefined;
  /** The paths of a certificate and its key, for routers that ask for one. */
  tlsCert?: string | undefined;
  tlsKey?: string | undefined;
}

/** Plain data, so that it can be given to a thread. */
export interface Endpoint {
  addresses: string[];
  headers: Record<string, string>;
  tls: { ca: string | undefined; cert: string | undefined; key: string | undefined } | undefined;
}

export function findEndpoint(options: EndpointOptions): Endpoint {
  return {
    addresses: addressesIn(options.target || setting("TARGET") || DEFAULT_TARGET),
    headers: authorization(options.token?.trim() ?? setting("TOKEN")),
    tls: findTls(options),
  };
}

function setting(name: string): string {
  return process.env[`SHARDQ_${name}`]?.trim() ?? "";
}

function addressesIn(target: string): string[] {
  const addresses = target.match(/[^\s,]+/g) ?? [target];
  for (const address of addresses) {
    if (!(Number(ADDRESS.exec(address)?.[1]) > 0 && URL.canParse(`http://${address}`))) {
      throw new InvalidArgument(
        `the target ${JSON.stringify(address)} must be a host and a port, such as ${DEFAULT_TARGET}`,
      );
    }
  }
  return addresses;
}

function findTls({ tls, tlsCa, tlsCert, tlsKey }: EndpointOptions): Endpoint["tls"] {
  if (tls === undefined && !(tlsCa || tlsCert || tlsKey) && setting("TLS")) {
    tls = SWITCH.get(setting("TLS").toLowerCase());
    if (tls === undefined) {
      throw new InvalidArgument(`SHARDQ_TLS is ${JSON.stringify(setting("TLS"))}; must be 1 or 0`);
    }
  }
  const ca = tlsCa || setting("TLS_CA");
  const cert = tlsCert || setting("TLS_CERT");
  const key = tlsKey || setting("TLS_KEY");
  if (tls === false || !(tls || ca || cert || key)) return undefined;
  if (Boolean(cert) !== Boolean(key)) {
    throw new InvalidArgument("mutual TLS needs both a certificate and its key; only one is set");
  }
  const files = { ca: pem(ca, "CA"), cert: pem(cert, "certificate"), key: pem(key, "key") };
  try {
    createSecureContext(files);
  } catch (error) {
    throw new InvalidArgument(
      `the TLS key ${key} must be unencrypted and match the certificate ${cert}: ${messageOf(error)}`,
    );
  }
  return files;
}

function pem(path: string, role: string): string | undefined {
  if (!path) return undefined;
  // The message below would put a key into the log.
  if (path.includes("-----BEGIN ")) {
    throw new InvalidArgument(`give the path of the TLS ${role}, and not its text`);
  }
  let text: string;
  try {
    text = readFileSync(path, "utf8");
  } catch (error) {
    throw new InvalidArgument(`cannot read the TLS ${role}: ${messageOf(error)}`);
  }
  if (text.includes("-----BEGIN ")) return text;
  throw new InvalidArgument(`the TLS ${role} ${path} is not a PEM file`);
}
