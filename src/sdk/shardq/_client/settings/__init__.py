"""Settings in a file: reading and printing one, and making the cluster agree with it."""
