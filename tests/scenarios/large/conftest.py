from contextlib import closing
from random import Random

import pytest

from shardq.limits import LARGEST_RESPONSE_BYTES
from tests.sdk.conftest import cli, client, gate, start, worker  # noqa: F401
from tests.support.stubs import Stubs

MIB = 1 << 20
# Past gRPC's default limit. No two of its parts are alike, so a part in the wrong place shows.
LARGE = Random(0).randbytes(5 * MIB)


@pytest.fixture
def roomy(cluster):
    """Stubs that accept the largest responses."""
    with closing(Stubs(cluster.routers[0].address, LARGEST_RESPONSE_BYTES)) as stubs:
        yield stubs


@pytest.fixture
def large_queue(api, queue):
    api.configure(queue, max_payload=16 * MIB)
    return queue
