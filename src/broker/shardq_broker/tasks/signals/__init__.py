"""Waking parked tasks."""
