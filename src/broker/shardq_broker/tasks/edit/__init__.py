"""Reading, rescheduling and cancelling one task by its key."""
