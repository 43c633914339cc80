"""A pytest plugin on a real cluster. Enable it with `pytest_plugins = ["shardq.testing"]`."""

from collections.abc import Iterator
from contextlib import closing

import pytest

from shardq import _lifespan as lifespan
from shardq._client.base import forget_settings
from shardq._client.outbox import drivers
from shardq._public import Client
from shardq.testing._clock import Clock
from shardq.testing._kit import Kit
from shardq.testing._server import Server

__all__ = ["Kit", "shardq_kit"]

_CREDENTIALS = ("TOKEN", "TLS", "TLS_CA", "TLS_CERT", "TLS_KEY")


@pytest.fixture(scope="session")
def _shardq_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    server = Server(lambda: tmp_path_factory.mktemp("shardq"))
    yield server
    server.stop()


@pytest.fixture
def shardq_kit(_shardq_server: Server, monkeypatch: pytest.MonkeyPatch) -> Iterator[Kit]:
    """An empty cluster, which SHARDQ_TARGET names for as long as the test runs."""
    target = _shardq_server.start()
    monkeypatch.setenv("SHARDQ_TARGET", target)
    for name in _CREDENTIALS:
        monkeypatch.delenv(f"SHARDQ_{name}", raising=False)
    monkeypatch.setattr(drivers, "written_in_test", {})
    monkeypatch.setattr(lifespan, "hosts_in_test", [])
    monkeypatch.setattr(lifespan, "is_in_test", True)
    # A client that was used earlier would send this test's tasks to a real cluster.
    forget_settings()
    with Client(target, token="", tls=False) as client:
        with closing(Kit(client, target, _shardq_server.postgres_dsn)) as kit:
            yield kit
        Clock(client).reset()
        _shardq_server.empty(client)
