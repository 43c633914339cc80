"""Clients' tokens. The cluster's file holds only their hashes."""

import hashlib
import secrets


def new_token() -> str:
    return f"shardq_{secrets.token_urlsafe(32)}"


def digest_of(token: str) -> str:
    """A token is 256 random bits, so a slow hash or a salt would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()
