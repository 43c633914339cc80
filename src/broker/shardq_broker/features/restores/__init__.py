"""Keeping a shard safe when its database may be an old backup."""
