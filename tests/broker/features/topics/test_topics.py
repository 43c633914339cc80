from shardq.v1.task_pb2 import NewTask
from tests.support.stubs import fails_with


def test_every_matching_queue_gets_its_own_copy(api, queue):
    mail, audit, other = (f"{queue}.{name}" for name in ("mail", "audit", "other"))
    api.configure(mail, topics=[f"{queue}.orders.created"])
    api.configure(audit, topics=["unrelated", f"{queue}.orders.*"])
    api.configure(other, topics=[f"{queue}.orders"])
    events = [NewTask(key=f"k{number}", payload=b"event") for number in range(20)]
    topic = f"{queue}.orders.created"
    assert api.publish(topic, *events) == api.publish(topic, *events) == [audit, mail]
    for name in (mail, audit):
        copies = api.pull_exactly(name, 20)
        assert {(task.topic, task.payload) for task in copies} == {(topic, b"event")}
        assert api.stats(name).pending == 0
    assert api.stats(other).pending == 0


def test_copies_share_a_generated_key(api, queue):
    for name in "ab":
        api.configure(f"{queue}.{name}", topics=[queue])
    api.publish(queue, NewTask())
    assert api.pull_one(f"{queue}.a").key == api.pull_one(f"{queue}.b").key != ""


def test_an_unrouted_topic_fails_unless_allowed(api, queue):
    with fails_with("FAILED_PRECONDITION", queue):
        api.publish(queue, NewTask())
    assert api.publish(queue, NewTask(), allow_unrouted=True) == []
    with fails_with("INVALID_ARGUMENT", "tasks[0]", "queue"):
        api.publish(queue, NewTask(queue="named"))


def test_a_full_queue_keeps_a_task_from_all_of_them(api, queue):
    small, large = f"{queue}.small", f"{queue}.large"
    api.configure(small, topics=[queue], max_pending=1)
    api.configure(large, topics=[queue])
    api.publish(queue, NewTask(key="first"))
    with fails_with("RESOURCE_EXHAUSTED", "max_pending"):
        api.publish(queue, NewTask(key="second"))
    assert (api.stats(small).pending, api.stats(large).pending) == (1, 1)
