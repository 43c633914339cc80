"""Await and Call: answering when a task ends."""
