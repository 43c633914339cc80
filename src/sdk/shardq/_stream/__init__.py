"""A lasting pull stream, for programs that have a loop of their own."""
