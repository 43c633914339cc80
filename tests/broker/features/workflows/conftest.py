import pytest

from tests.broker.features.workflows.jobs import Jobs


@pytest.fixture
def start_jobs(shard):
    started = []

    def start(random=None):
        started.append(Jobs(shard, random))
        return started[-1]

    yield start
    for jobs in started:
        jobs.stop()
