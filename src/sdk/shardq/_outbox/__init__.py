"""Calls that are written in the application's transaction, and the relay that forwards them."""
