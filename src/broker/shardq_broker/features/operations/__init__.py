"""Bulk actions by filter, and deleting a queue."""
