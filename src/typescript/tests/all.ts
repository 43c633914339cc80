// One process, so that the tests share a cluster. They use the package as it is built.
import "./values.js";
import "./client.js";
import "./bounds.js";
import "./retries.js";
import "./closing.js";
import "./worker.js";
import "./interruptions.js";
import "./output.js";
import "./tracing.js";
