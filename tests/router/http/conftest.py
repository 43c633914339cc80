import pytest

from tests.router.http.client import Http


@pytest.fixture
def http(cluster):
    return Http(cluster.routers[0].http)
