"""Knowing which keys are new without a read."""
