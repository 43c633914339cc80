"""A worker on a thread of this process."""

import threading
from contextlib import contextmanager


@contextmanager
def running(worker):
    thread = threading.Thread(target=worker.run)
    thread.start()
    try:
        yield
    finally:
        worker.stop()
        thread.join()
