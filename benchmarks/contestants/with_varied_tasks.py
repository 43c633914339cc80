"""As with_stubs, but each task has a trace header and a due time of its own."""

import time

from benchmarks.contestants.protocol import QUEUE, main, random_key
from benchmarks.contestants.with_stubs import WithStubs


class WithVariedTasks(WithStubs):
    def add_tasks(self, add, bodies):
        # Far enough ahead to be in the future on arrival, since a past time would mean now.
        first = time.time_ns() + 200_000_000
        for number, body in enumerate(bodies):
            key = random_key()
            task = add(queue=QUEUE, key=key, payload=body)
            task.headers["traceparent"] = f"00-{key}-{key[:16]}-01"
            due = task.due_time
            due.seconds, due.nanos = divmod(first + number * 10_000, 10**9)


if __name__ == "__main__":
    main(WithVariedTasks())
