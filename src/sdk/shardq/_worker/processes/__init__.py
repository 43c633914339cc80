"""The process executor: calls that run in child processes, which can be killed."""
