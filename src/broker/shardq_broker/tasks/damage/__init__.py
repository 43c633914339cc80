"""Setting aside stored rows that the rules cannot handle."""
