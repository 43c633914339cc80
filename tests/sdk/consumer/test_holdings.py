from shardq import Task
from shardq._consumer.holdings import WAITING_BYTES, Holdings
from shardq.v1 import task_pb2


def test_nothing_more_is_fetched_while_too_many_bytes_wait():
    holdings, payload = Holdings(max_held=100), bytes(WAITING_BYTES // 4)

    def add(number):
        holdings.add(Task(task_pb2.Task(id=str(number), queue="q", payload=payload)), now=0)

    for number in range(4):
        assert holdings.room(now=0)
        add(number)
    assert not holdings.room(now=0)
    holdings.receive()
    # A task that comes again replaces the delivery that was waiting.
    add(3)
    assert holdings.room(now=0)
    add(4)
    assert not holdings.room(now=0)
    holdings.remove_unwanted(queues=())
    assert holdings.room(now=0)
