import pytest

from tests.router.console.visitor import Visitor


@pytest.fixture
def visitor(cluster):
    return Visitor(cluster.http)
