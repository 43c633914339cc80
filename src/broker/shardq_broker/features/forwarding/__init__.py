"""Carrying follow-ups, firings and notifications to other slots, exactly once."""
