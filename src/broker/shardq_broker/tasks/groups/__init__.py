"""Running a group's tasks one at a time."""
