"""What the third format added, and what else its release stores."""
