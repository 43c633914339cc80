import grpc

from tests.support.waiting import eventually


def serving_again(api, queue, key):
    """Returns once a task has been accepted, delivered and completed."""

    def is_accepted():
        try:
            return api.enqueue(queue, key)
        except grpc.RpcError as error:
            assert error.code() != grpc.StatusCode.UNAVAILABLE, error.details()
            raise

    eventually(is_accepted, 60)
    task = api.pull_one(queue)
    assert (task.key, api.settle(task)) == (key, "APPLIED")


def with_standby(cluster, shard):
    """The node that serves and the one that stands by, once both are known to the router."""
    eventually(lambda: (seen := cluster.api.shard(shard)).serving and seen.standbys)
    leader = cluster.leader(shard)
    [standby] = {cluster.brokers[shard], *cluster.standbys[shard]} - {leader}
    return leader, standby
