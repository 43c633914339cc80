"""Answers that are merged from every shard."""
