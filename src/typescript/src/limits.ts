/** The limits of the API that a client must know. The cluster checks the rest. */

/** The most that any queue's `max_payload` allows. */
export const MAX_PAYLOAD_BYTES = 16 << 20;
export const MAX_MESSAGE_BYTES = 64 << 20;
export const MAX_PROGRESS_BYTES = 4 << 10;
export const MAX_OUTPUT_BYTES = 16 << 20;
export const MAX_OUTPUT_ITEM_BYTES = 1 << 20;
export const MAX_ERROR_BYTES = 8 << 10;
export const MAX_BATCH = 10_000;
/** How long the answer to a request with an id is kept. */
export const REMEMBERED_MS = 3_600_000;

/** The size at which the SDK cuts its own batches. */
export const BATCH_TASKS = 2000;
export const BATCH_BYTES = 4 << 20;
