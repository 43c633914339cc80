"""The link between nodes, and finding the shard that owns a slot."""
