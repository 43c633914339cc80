"""Tasks' errors, as listings show them."""


def main_line(error: str) -> str:
    """A Python traceback ends with its message; other errors start with it."""
    lines = error.strip().split("\n")
    return lines[-1 if lines[0].startswith("Traceback") else 0].rstrip()[:200]
