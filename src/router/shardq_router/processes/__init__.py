"""One router in several processes, which share its two addresses."""
