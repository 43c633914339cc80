"""Checking and interpreting the API's values: settings, cron, typed times and errors."""
