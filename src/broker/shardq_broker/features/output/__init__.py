"""What handlers emit: chunks of items in their task's slot, and the readers that wait for them."""
