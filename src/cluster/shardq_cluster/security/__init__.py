"""Tokens, node secrets and TLS."""
