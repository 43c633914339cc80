"""Publishing to every queue that is bound to a topic."""
