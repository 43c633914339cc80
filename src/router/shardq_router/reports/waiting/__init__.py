"""Why tasks wait: one answer, put together from the shards' parts."""
