/** The entry point of a worker's second thread. */

import { type MessagePort, parentPort, workerData } from "node:worker_threads";
import { Consumer } from "./consumer.js";
import type { Setup, ToConsumer } from "./messages.js";

const port = parentPort as MessagePort;
const consumer = new Consumer(workerData as Setup, (...message) => port.postMessage(...message));
port.on("message", (message: ToConsumer) => consumer.receive(message));
// Whatever `--unhandled-rejections` says, a consumer with a dead loop must not seem to be well.
process.on("unhandledRejection", (error) => {
  throw error;
});
consumer.start();
