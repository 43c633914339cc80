"""A broker process: election, terms, and the addresses that it serves."""
