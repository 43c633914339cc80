"""Hinting at due tasks, and leasing them."""
