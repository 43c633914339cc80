"""Ways to reach a queue without naming it as the request's subject."""

import pytest

import shardq
from shardq.v1 import task_pb2 as tasks
from shardq.v1.task_service_pb2 import PullRequest
from tests.support.stubs import fails_with, settlement
from tests.support.waiting import eventually


def denied(*words):
    return fails_with("PERMISSION_DENIED", *words)


def test_one_foreign_task_refuses_the_whole_batch(secured, ours, theirs):
    batch = [tasks.NewTask(queue=ours)] * 999 + [tasks.NewTask(queue=theirs)]
    with denied("producer", "produce", theirs):
        secured.caller("producer").enqueue_all(batch, allow_partial=True)
    assert not secured.api.pull([ours, theirs])


def test_a_name_without_a_star_is_no_prefix(secured, ours):
    exact = secured.grant("exact", produce=[ours])
    exact.enqueue(ours)
    with denied():
        exact.enqueue(ours + "2")


@pytest.mark.parametrize("spell", [str, str.upper, lambda token: "  " + token])
def test_a_lease_token_is_no_right_to_its_queue(secured, ours, theirs, spell):
    secured.api.enqueue(theirs, "k")
    task = secured.api.pull_one(theirs)
    task.lease_token = spell(task.lease_token)
    with denied(theirs):
        secured.caller("consumer").settle(task)
    with denied(theirs):
        secured.caller("consumer").pull(ours, settlements=[settlement(task)])
    assert secured.api.get(theirs, "k").state == tasks.TASK_STATE_LEASED


def test_a_broken_lease_token_is_rejected_alone(secured, ours):
    secured.api.enqueue(ours)
    batch = [settlement(tasks.Task(lease_token=token)) for token in ("", "abcd", "not hex")]
    batch.append(settlement(secured.api.pull_one(ours)))
    outcomes = [result.outcome for result in secured.caller("consumer").settle_all(batch)]
    assert outcomes == [tasks.SETTLE_OUTCOME_REJECTED] * 3 + [tasks.SETTLE_OUTCOME_APPLIED]


def test_every_request_of_a_stream_is_checked(secured, ours, theirs):
    requests = [PullRequest(queues=[ours]), PullRequest(queues=[theirs])]
    responses = secured.caller("consumer").tasks.Pull(iter(requests), timeout=60)
    assert not next(responses).tasks
    with denied(theirs):
        next(responses)


def test_follow_ups_need_produce(secured, ours, theirs):
    secured.api.enqueue(ours)
    task = secured.api.pull_one(ours)
    for token, queue in [("consumer", ours), ("worker", theirs)]:
        with denied("produce", queue):
            secured.caller(token).settle(task, follow_ups=[{"queue": queue}])
    assert secured.caller("worker").settle(task, follow_ups=[{"queue": ours}]) == "APPLIED"


def test_publishing_needs_produce_on_every_bound_queue(secured, ours, theirs):
    for queue in (ours, theirs):
        secured.api.configure(queue, topics=[ours])
    with denied():
        secured.caller("producer").rpc("TaskService/Publish", topic=ours, tasks=[{}])
    assert not secured.api.pull([ours, theirs])


def test_binding_needs_consume_on_the_topic(secured, ours, theirs):
    admin = secured.caller("admin")
    for topic in (theirs, "*", "ours*"):
        with denied("consume"):
            admin.configure(ours, topics=[topic])
    assert admin.configure(ours, topics=[f"{ours}.*"]).topics == [f"{ours}.*"]


def test_a_chain_needs_its_steps_and_its_notify(secured, ours, theirs):
    for fields in [
        {"steps": [{"queue": ours}, {"queue": theirs}]},
        {"steps": [{"queue": ours}], "notify": {"queue": theirs, "key": "k"}},
    ]:
        with denied(theirs):
            secured.caller("producer").rpc("ChainService/StartChain", **fields)
    assert not secured.api.pull(ours)


def test_repeating_a_foreign_chains_id_reveals_nothing(secured, ours, theirs):
    secured.api.rpc("ChainService/StartChain", id=theirs, steps=[{"queue": theirs}])
    with denied("that chain"):
        secured.caller("producer").rpc(
            "ChainService/StartChain", id=theirs, steps=[{"queue": ours}]
        )


def test_a_foreign_schedule_cannot_be_replaced(secured, ours, theirs):
    schedule = {"name": theirs, "cron": "@yearly", "task": {"queue": theirs}}
    secured.api.call("PutSchedule", schedule=schedule)
    with denied("that schedule"):
        secured.caller("admin").call("PutSchedule", schedule={**schedule, "task": {"queue": ours}})
    assert secured.api.call("GetSchedule", name=theirs).schedule.task.queue == theirs


@pytest.mark.parametrize("rpc", ["ListTasks", "SummarizeErrors", "DeleteTasks"])
def test_a_filter_without_a_queue_needs_every_queue(secured, rpc):
    with denied("every queue"):
        secured.caller("admin").call(rpc, filter={"key_prefix": "k"})


def test_pages_of_queues_hold_and_name_only_the_callers(secured, ours):
    names = [f"{ours}.{letter}" for letter in "abcdefg"]
    secured.api.enqueue_all([tasks.NewTask(queue=name) for name in names])
    some = secured.grant("some", administer=[names[1], names[2], names[5]])
    first = some.call("ListQueues", prefix=ours, page_size=2)
    assert [queue.name for queue in first.queues] == sorted(first.stats) == names[1:3]
    unhidden = secured.api.call("ListQueues", prefix=ours, page_size=3)
    assert first.next_page_token == unhidden.next_page_token
    last = some.call("ListQueues", prefix=ours, page_size=2, page_token=first.next_page_token)
    assert [queue.name for queue in last.queues] == sorted(last.stats) == [names[5]]
    assert not last.next_page_token


@pytest.mark.parametrize(
    "listing",
    ["AdminService/ListSchedules", "AdminService/ListOperations", "ChainService/ListChains"],
)
def test_listings_leave_out_foreign_records(secured, ours, theirs, listing):
    for queue in (ours, theirs):
        if "Schedules" in listing:
            schedule = {"name": queue, "cron": "@yearly", "task": {"queue": queue}}
            secured.api.call("PutSchedule", schedule=schedule)
        elif "Operations" in listing:
            secured.api.call("RetryTasks", filter={"queue": queue})
        else:
            secured.api.rpc("ChainService/StartChain", steps=[{"queue": ours}, {"queue": queue}])
    eventually(lambda: theirs in str(secured.api.rpc(listing, page_size=1000)))
    page = str(secured.caller("admin").rpc(listing, page_size=1000))
    assert ours in page
    assert "theirs." not in page


def test_a_page_token_does_not_lead_out_of_the_filters_queue(secured, ours, theirs):
    for queue in (f"earlier.{theirs}", theirs):
        secured.api.fill(queue, 3)
        token = secured.api.call("ListTasks", filter={"queue": queue}, page_size=1).next_page_token
        page = secured.caller("admin").call("ListTasks", filter={"queue": ours}, page_token=token)
        assert token
        assert not page.tasks


def test_naming_a_queue_for_notices_needs_the_right_to_produce_to_it(secured, ours, theirs):
    for mask in (None, {"paths": ["*"]}):
        with denied("produce", theirs):
            queue = {"name": ours, "on_dead": theirs}
            secured.caller("admin").call("UpdateQueue", queue=queue, update_mask=mask)
    with denied("administer"):
        secured.caller("worker").configure(ours, on_dead=ours, idle_expiry={"seconds": 60})
    assert secured.caller("admin").configure(ours, on_dead=f"{ours}.alerts").on_dead


def test_a_file_is_compared_by_a_reader_and_applied_only_whole(secured, ours, theirs, tmp_path):
    def client_of(token):
        certificate, key = secured.client_identity
        tls = {"tls_ca": secured.nodes_ca.certificate, "tls_cert": certificate, "tls_key": key}
        return shardq.Client(secured.target, token=secured.tokens[token], **tls)

    path = tmp_path / "shardq.toml"
    path.write_text("".join(f'[queues."{name}"]\nburst = 1\n' for name in (ours, theirs)))
    for token, refused in (("viewer", 2), ("admin", 1)):
        with client_of(token) as client:
            plan = client.plan_settings(path)
            assert (len(plan.changes), len(plan.denied)) == (2, refused)
            with pytest.raises(shardq.PermissionDenied):
                client.apply_settings(plan)
    with fails_with("NOT_FOUND"):
        secured.api.stats(ours)
    secured.api.configure(theirs, burst=1)
    with client_of("admin") as client:
        assert theirs not in client.export_settings()
