"""Deleting queues that have had no consumer for their idle_expiry."""
