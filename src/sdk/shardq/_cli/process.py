"""One worker process: load the user's module, set up logs and telemetry, and run."""

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module
from types import ModuleType

import shardq
from shardq._cli.exits import Exit, Failure
from shardq._cli.exporting import exporting
from shardq._cli.pipes import Ending, Pipes, ProcessSettings


def work(settings: ProcessSettings, pipes: Pipes | None = None) -> Ending | None:
    """A Failure with Exit.USAGE means that starting again would not help."""
    try:
        worker = _make(settings.load) if settings.load else load_worker(settings.app)
    except SystemExit as exit:
        if pipes and exit.code == Exit.USAGE:
            raise Failure(f"Importing {settings.app!r} exited with 2.", Exit.USAGE) from None
        raise
    # Imported after the application, which may first have gevent patch the standard library.
    from shardq._cli.logs import DefaultLogging
    from shardq._cli.monitors import Supervised, Unsupervised
    from shardq._worker.run import WorkerStuck

    logs = DefaultLogging()
    beside_worker = ExitStack()
    crashes: list[BaseException] = []

    def on_relay_crash(error: BaseException) -> None:
        traceback.print_exception(error)
        crashes.append(error)
        worker.controls.request_stop(False)

    def on_start() -> None:
        logs.attach()
        # Only now, so that no child of the process executor inherits the relay's connection.
        for make_relay in settings.relays:
            relay = make_relay(worker.client)
            relay.start(on_relay_crash)
            beside_worker.callback(relay.close)

    supervised = pipes and Supervised(on_start, worker.controls.request_stop, pipes, settings)
    worker.controls.monitor = supervised or Unsupervised(on_start)
    worker.controls.only_queues = settings.queues
    try:
        with exporting(settings.metrics), beside_worker:
            worker.run()
    except WorkerStuck as error:
        raise Failure(str(error)) from None
    except (shardq.InvalidArgument, shardq.Unauthenticated, shardq.PermissionDenied) as error:
        raise Failure(str(error), Exit.USAGE) from None
    if crashes:
        raise Failure(f"The relay has died: {crashes[0]!r}")
    if worker.controls.stopped_by_program:
        return Ending.STOPPED_BY_PROGRAM
    return Ending.REACHED_LIMIT if supervised and supervised.reached_limit else None


def work_as_child(settings: ProcessSettings, pipes: Pipes) -> None:
    if settings.reload:
        # Cached bytecode is trusted if its source has the same size and the same second.
        sys.dont_write_bytecode = True
    ending = None
    try:
        ending = work(settings, pipes)
    except Failure as failure:
        ending = Ending.MISCONFIGURED if failure.exit_code == Exit.USAGE else None
        failure.show()
        sys.exit(failure.exit_code)
    except KeyboardInterrupt:
        pass
    finally:
        if ending:
            with suppress(OSError):
                pipes.reports.send(ending)


def module_name_of(app: str) -> str:
    name = os.path.normpath(app.partition(":")[0]).removesuffix(".py").replace(os.sep, ".")
    if not all(name.split(".")):
        raise Failure(f"{app!r} is not MODULE:NAME, as in shop.tasks:worker.", Exit.USAGE)
    return name


def _make(load: "Callable[[], shardq.Worker]") -> "shardq.Worker":
    try:
        return load()
    except shardq.InvalidArgument as error:
        raise Failure(str(error), Exit.USAGE) from None
    except Exception:
        traceback.print_exc()
        raise Failure("Loading the tasks failed.", Exit.USAGE) from None


def load_module(app: str) -> ModuleType:
    module_name = module_name_of(app)
    sys.path.insert(0, os.getcwd())
    try:
        return import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
            f"{error.name}."
        ):
            raise Failure(f"No module {module_name!r} in {os.getcwd()}.", Exit.USAGE) from None
        traceback.print_exc()
        raise Failure(f"Importing {module_name!r} failed.", Exit.USAGE) from None


def load_worker(app: str) -> "shardq.Worker":
    module_name, name = module_name_of(app), app.partition(":")[2] or "worker"
    module = load_module(app)
    found = getattr(module, name, None)
    if isinstance(found, shardq.Worker):
        return found
    others = [each for each, value in vars(module).items() if isinstance(value, shardq.Worker)]
    hint = f" Try {module_name}:{others[0]}." if others else ""
    raise Failure(f"{module_name} has no shardq.Worker called {name!r}.{hint}", Exit.USAGE)
