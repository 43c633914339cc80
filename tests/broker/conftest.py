from functools import cache

import pytest

from tests.broker.harness import Harness


@cache
def _harness(session, dsn):
    harness = Harness(dsn)
    session.addfinalizer(harness.close)
    return harness


@pytest.fixture
def shard(request, postgres):
    """An empty shard."""
    harness = _harness(request.session, postgres.dsn)
    harness.reset()
    return harness
