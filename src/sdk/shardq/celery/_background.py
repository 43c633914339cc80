"""What the transport's threads share."""

import logging
import threading
from collections.abc import Callable

log = logging.getLogger("shardq.celery")


def start_thread(name: str, work: Callable[[], None]) -> None:
    threading.Thread(target=work, name=f"shardq: {name}", daemon=True).start()
