"""A task for each death, in the queue that `on_dead` names."""
