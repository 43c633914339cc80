/** `shardq/fetch`: producers in any runtime that has `fetch`. Nothing here uses Node. */

export { FetchClient, type FetchClientOptions } from "./client/fetch-client.js";
export * from "./common.js";
