"""A client can make sure that the router knows every field of its request."""

from shardq.limits import LEVEL
from shardq.v1 import task_service_pb2 as service
from tests.support.stubs import TIMEOUT, fails_with


def test_each_level_up_to_the_routers_has_its_method_names(api, queue):
    def enqueue(level):
        request = service.EnqueueRequest(tasks=[{"queue": queue, "key": str(level)}])
        call = api.channel.unary_unary(f"/shardq.v1.TaskService/Enqueue_level{level}")
        call(request.SerializeToString(), timeout=TIMEOUT)

    enqueue(2)
    with fails_with("UNIMPLEMENTED"):
        enqueue(LEVEL + 1)
    pull = api.channel.stream_stream("/shardq.v1.TaskService/Pull_level2")
    request = service.PullRequest(queues=[queue], max_tasks=5, wait={"seconds": 30})
    [response] = pull(iter([request.SerializeToString()]), timeout=TIMEOUT)
    assert [task.key for task in service.PullResponse.FromString(response).tasks] == ["2"]
