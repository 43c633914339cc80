"""A shard's rows and memory, and the rules that all others build on. No I/O and no clock."""
