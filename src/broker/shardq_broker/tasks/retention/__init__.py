"""Deleting finished tasks when their retention ends."""
