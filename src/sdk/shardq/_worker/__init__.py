"""The worker: handlers, and the threads that pull their tasks and keep their leases."""
