"""Moving slots between shards."""
