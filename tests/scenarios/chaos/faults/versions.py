"""Nodes of two versions. A run that has these faults starts on the release."""

from contextlib import contextmanager

from tests.scenarios.chaos.faults.nodes import pick
from tests.support import release


@contextmanager
def _upgrade_broker(stage, random):
    """In any order. One that has found its schema upgraded may have come first."""
    released = [node for node in stage.brokers() if release.is_released(node)]
    node = pick(released or stage.brokers(), random)
    node.kill()
    release.use_current(node).start()
    yield node.log.stem


@contextmanager
def _switch_router(stage, random):
    node = pick(stage.cluster.routers, random)
    node.kill()
    (release.use_current if release.is_released(node) else release.use_release)(node)
    stage.note_version(node)
    node.start()
    yield f"{node.log.stem} to the {'release' if release.is_released(node) else 'current version'}"


FAULTS = {"upgrade broker": _upgrade_broker, "switch a router's version": _switch_router}
