"""What one shard knows of why tasks wait. The router puts the shards' parts together."""
