"""ListWorkers, and a queue's consumers, over both routers."""

from shardq.v1 import task_service_pb2 as service
from tests.support.stubs import fails_with
from tests.support.waiting import eventually


def test_consumers_of_every_router_are_listed_with_what_they_hold(cluster, api, queue):
    api.fill(queue, 3)
    assert api.stats(queue).consumers == 0
    streams = [
        cluster.through(router).tasks.Subscribe(
            service.SubscribeRequest(queues=[queue], worker=name, max_in_flight=1)
        )
        for router, name in [(0, "one"), (1, "two"), (1, "two")]
    ]

    def workers():
        return [
            (w.name, w.queues, w.tasks_held) for w in api.call("ListWorkers", queue=queue).workers
        ]

    eventually(lambda: workers() == [("one", [queue], 1), ("two", [queue], 2)])
    eventually(lambda: api.stats(queue).consumers == 3)
    first = api.call("ListWorkers", queue=queue, page_size=1)
    assert (
        api.call("ListWorkers", queue=queue, page_token=first.next_page_token).workers[0].name
        == "two"
    )
    for stream in streams:
        stream.cancel()
    eventually(lambda: not workers() and not api.stats(queue).consumers)


def test_a_worker_s_name_has_a_limit(api, queue):
    with fails_with("INVALID_ARGUMENT", "worker", "128"):
        next(api.tasks.Subscribe(service.SubscribeRequest(queues=[queue], worker="w" * 129)))


def test_time_moves_only_in_a_test_cluster(api):
    with fails_with("FAILED_PRECONDITION", "--test-clock"):
        api.call("AdvanceClock", duration={"seconds": 1})
