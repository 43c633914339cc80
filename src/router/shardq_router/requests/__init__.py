"""Validating a request, scattering it to the shards and merging the answers."""
