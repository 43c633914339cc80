"""A task's steps: its children, timers, values and named signals, and the record of them."""
