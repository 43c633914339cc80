"""The single-writer loop: requests become commands, and commands run in turns."""
