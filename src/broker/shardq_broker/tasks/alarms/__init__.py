"""Expiry, and the time-outs of parked tasks."""
