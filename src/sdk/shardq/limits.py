"""The limits of the API, for clients and servers alike."""

# Rises with each release that adds a field which an older router would drop in silence. A request
# with such a field goes to the method `<Rpc>_level<N>`, which only routers of level N and up serve.
LEVEL = 3
# The previous release's level. No node below it can be in the cluster.
OLDEST_LEVEL = 2

# For a signal's data, and for payloads and results unless their queue sets `max_payload`.
MAX_PAYLOAD_BYTES = 1 << 20
# The most that `max_payload` can be.
LARGEST_PAYLOAD_BYTES = 16 << 20
MAX_HEADER_BYTES = 16 << 10
MAX_ERROR_BYTES = 8 << 10
MAX_ERROR_TYPE_BYTES = 256
MAX_WORKER_BYTES = 128
MAX_TENANT_BYTES = 128
MAX_FLOW_STEPS = 100_000
MAX_FINGERPRINT_BYTES = 32
MAX_STEP_NAME_BYTES = 256
MAX_KEY_BYTES = 512
MAX_QUEUE_NAME_LENGTH = 128
MAX_CHAIN_BYTES = 2 << 20
MAX_CHAIN_STEPS = 100
MAX_OUTPUT_BYTES = 16 << 20
MAX_OUTPUT_ITEM_BYTES = 1 << 20
MAX_OUTPUT_WAIT_SECONDS = 60
MAX_BATCH = 10_000
MAX_IN_FLIGHT = 100_000
MAX_PRIORITY = 9
MAX_LEASE_SECONDS = 24 * 3600
MAX_REQUEST_BYTES = 64 << 20
# What a gRPC client accepts by default. Only a task that needs a raised `max_payload` takes a
# response past it, with its payload, its result or both.
MAX_RESPONSE_BYTES = 4 << 20
LARGEST_RESPONSE_BYTES = 64 << 20
DISCONNECT_LEASE_SECONDS = 5
# How long the answer to a request with an id is kept.
REMEMBERED_SECONDS = 3600
