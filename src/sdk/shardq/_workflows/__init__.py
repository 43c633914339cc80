"""Workflows: functions that run again from the top at each wake, against a record of steps."""
