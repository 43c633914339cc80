"""Functions as tasks: what `@worker.task` makes."""
