"""Ending leases: settlements, retries and lapses."""
