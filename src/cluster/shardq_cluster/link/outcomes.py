"""The byte that answers each subject of a batch on the link.

A settlement's byte is its SettleOutcome. An enqueued task's holds its EnqueueOutcome and state.
"""

# The slot is elsewhere or on the move, or the turn is full: nothing was done, so ask again.
AGAIN = 255
# Set by the caller when it gives up. The subject may have been applied.
UNREACHABLE = 254

# The queue is at its max_pending; is being deleted; or cannot take a parcel until it has been.
FULL = 253
BEING_DELETED = 252
NOT_YET = 251
# A step's result would take its chain over the limit.
TOO_LARGE = 250
# A step's new payload would make its delivery too large for a response.
UNDELIVERABLE = 249
# It has something that only a newer shardq knows.
UNKNOWN = 248
# A spawn would take its task's record over the limit of steps.
TOO_MANY_STEPS = 247
# It is a step that has ended, and the reply's `revivals` say whom to ask.
ASK_PARENT = 246
# Why a parent will not have its step revived.
PARENT_ENDED = 245
PARENT_CANCELLED = 244
PARENT_MOVED_ON = 243
PARENT_RUNNING = 242
STEP_FORGOTTEN = 241
# The key is that of another tenant's task.
OF_OTHER_TENANT = 240
# An edit, for which the reply's `refusals` say why.
REFUSED = 239
# An append would take its run over the limit of output, or leave a gap.
OUTPUT_FULL = 230
OUT_OF_ORDER = 229

# For leases.
OPEN = 1
ENDED = 2
# For parcels, published tasks and bulk operations.
APPLIED = 1
UNCHANGED = 2


# For an enqueue: the task was not stored, and the caller is told why.
REFUSALS = (FULL, BEING_DELETED, OF_OTHER_TENANT)


def enqueued(outcome: int, state: int) -> int:
    return outcome << 4 | state
