"""Sharing a queue's deliveries among its tenants, and each tenant's limits."""
