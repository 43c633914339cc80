import pytest

from shardq.v1.task_service_pb2 import SubscribeRequest
from tests.support.stubs import fails_with, seconds
from tests.support.waiting import eventually


@pytest.mark.slow
def test_only_a_queue_without_consumers_is_deleted(api, queue):
    stream = api.tasks.Subscribe(SubscribeRequest(queues=[f"{queue}.kept"]))
    for name in ("kept", "idle"):
        api.configure(f"{queue}.{name}", idle_expiry=seconds(5))
        api.enqueue(f"{queue}.{name}", delay=seconds(600))

    def names():
        return [each.name for each in api.call("ListQueues", prefix=queue).queues]

    eventually(lambda: len(names()) < 2)
    assert names() == [f"{queue}.kept"]
    stream.cancel()


def test_a_short_expiry_is_refused(api, queue):
    with fails_with("INVALID_ARGUMENT", "idle_expiry"):
        api.configure(queue, idle_expiry=seconds(1))
