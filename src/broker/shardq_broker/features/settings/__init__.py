"""Changing queue settings, and copying them to every shard."""
