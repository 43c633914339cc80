"""One worker process: load the user's module, set up logs and telemetry, and run."""

import logging
import os
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

import shardq
from shardq._command.exits import Exit, Failure
from shardq._command.exporting import Address, exporting
from shardq._logs import configure_logging


def work(app: str, metrics: Address | None, supervisor: Connection | None = None) -> None:
    """A Failure means that starting again would not help."""
    worker = _load(app)
    # After the import, so that the module's own set-up comes first.
    if not logging.getLogger().handlers:
        configure_logging(f"worker {os.getpid()}")
        logging.getLogger().setLevel(logging.INFO)
    if supervisor:
        threading.Thread(target=_obey, args=(supervisor, worker), daemon=True).start()
    try:
        with exporting(metrics):
            worker.run()
    except (shardq.InvalidArgument, shardq.Unauthenticated, shardq.PermissionDenied) as error:
        raise Failure(str(error), Exit.USAGE) from None


def work_as_child(app: str, metrics: Address | None, supervisor: Connection) -> None:
    try:
        work(app, metrics, supervisor)
    except Failure as failure:
        failure.show()
        sys.exit(failure.exit_code)
    except KeyboardInterrupt:
        pass


def _obey(supervisor: Connection, worker: shardq.Worker) -> None:
    """Not by signals: a child that is signalled directly as well would count two."""
    with suppress(EOFError, OSError):
        while True:
            worker.stop(abandon=supervisor.recv())
    worker.stop()


def _load(app: str) -> shardq.Worker:
    path, _, name = app.partition(":")
    name = name or "worker"
    module_name = os.path.normpath(path).removesuffix(".py").replace(os.sep, ".")
    if not all(module_name.split(".")):
        raise Failure(f"{app!r} is not MODULE:NAME, as in shop.tasks:worker.", Exit.USAGE)
    sys.path.insert(0, os.getcwd())
    try:
        module = import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
            f"{error.name}."
        ):
            raise Failure(f"No module {module_name!r} in {os.getcwd()}.", Exit.USAGE) from None
        traceback.print_exc()
        raise Failure(f"Importing {module_name!r} failed.", Exit.USAGE) from None
    found = getattr(module, name, None)
    if isinstance(found, shardq.Worker):
        return found
    others = [each for each, value in vars(module).items() if isinstance(value, shardq.Worker)]
    hint = f" Try {module_name}:{others[0]}." if others else ""
    raise Failure(f"{module_name} has no shardq.Worker called {name!r}.{hint}", Exit.USAGE)
