from shardq.v1.chain_service_pb2 import CHAIN_STATE_ABORTED, CHAIN_STATE_DONE
from shardq_cluster.values.error_text import main_line
from tests.router.console.scenes import HTML, failed_chain
from tests.support.stubs import seconds


def test_open_chains_are_listed_failed_first_then_newest_first(api, queue, visitor):
    failed_chain(api, queue, f"{queue}-1", resource=queue)
    for name, resource in [("2", ""), ("3", ""), ("4", queue)]:
        steps = [{"queue": queue}]
        api.chain("Start", f"{queue}-{name}", resource=resource, steps=steps)

    rows = visitor.get("/chains", id=queue).rows()
    assert [(row["Chain"][-1], row["State"]) for row in rows] == [
        ("1", "failed"),
        ("3", "running"),
        ("2", "running"),
        ("4", "waiting"),
    ]
    assert rows[0]["At step"] == "boot" and "no capacity" in rows[0]["Error"]
    assert len(visitor.get("/chains", resource=queue).rows()) == 2
    assert f"{queue}-1" in visitor.get("/chains").text


def test_the_card_shows_each_step_and_reruns_one(api, queue, visitor):
    failed_chain(api, queue, HTML, error=HTML, resource=queue)
    card = visitor.get("/chains", resource=queue).follow(HTML)
    reserve, boot, bill = card.all("li")
    assert [each.text for each in reserve.all("pre")] == ["to reserve", "rack 7"]
    assert [each.text for each in boot.all("pre")] == ["to boot", HTML]
    assert "took" in reserve.text and "dead" in boot.text and "not reached" in bill.text
    assert not card.one("main").all("img")
    assert card.follow("boot").follow(HTML).address == card.address

    card.press("Rerun the step", within=boot)
    for _ in "boot", "bill":
        api.settle(api.pull_one(queue))

    assert "has changed" in card.press("Rerun the step", within=boot).problem

    card = card.reload()
    card.press("Rerun the step", within=card.one(id="step-1"))
    again = api.pull_one(queue)
    api.settle(again)
    assert again.chain.step == "reserve"
    assert api.chain("Get", HTML, resource=queue).state == CHAIN_STATE_DONE

    card = card.reload()
    card.press("Rerun the step", within=card.one(id="step-1"), later="rerun")
    api.settle(api.pull_one(queue))
    assert api.pull_one(queue).chain.step == "boot"


def test_a_long_traceback_keeps_its_cause_wherever_a_chain_shortens_it(api, queue, visitor):
    frames = '  File "billing.py", line 7, in charge\n    return charge(order)\n' * 60
    error = f"Traceback (most recent call last):\n{frames}TimeoutError: no answer"
    api.chain("Start", queue, steps=[{"queue": queue}, {"queue": queue}])
    api.settle(api.pull_one(queue), "fail", error=error, retry_delay=seconds(0))
    api.settle(api.pull_one(queue))
    api.settle(api.pull_one(queue), "fail", error=error, permanent=True)

    card = visitor.get("/chain", id=queue)
    assert [step.all("code")[0].text for step in card.all("li")] == ["TimeoutError: no answer"] * 2
    shortened = api.chain("Get", queue).error
    assert len(shortened) < 2100 and main_line(shortened) == "TimeoutError: no answer"


def test_abort(api, queue, visitor):
    failed_chain(api, queue, queue)
    card = visitor.get("/chain", id=queue).press("Abort the chain")
    assert "Abort the chain" not in card.buttons()
    assert api.chain("Get", queue).state == CHAIN_STATE_ABORTED


def test_a_page_from_before_an_abort_does_not_undo_it(api, queue, visitor):
    failed_chain(api, queue, queue)
    card = visitor.get("/chain", id=queue)
    api.chain("Abort", queue)
    assert "has changed" in card.press("Rerun the step", within=card.one(id="step-2")).problem
    assert api.chain("Get", queue).state == CHAIN_STATE_ABORTED


def test_chains_say_that_they_wait_for_an_aborted_steps_lease(api, queue, visitor):
    for name in "first", "second":
        api.chain("Start", name, resource=queue, steps=[{"name": "boot", "queue": queue}])
    running = api.pull_one(queue, worker="host-7", lease=seconds(3600))
    api.chain("Abort", "first", resource=queue)
    first, second = (visitor.get("/chain", id=each, resource=queue) for each in ("first", "second"))
    for card in first, second:
        assert "aborted step boot is still leased to host-7" in card.one(id="waits").text
    assert not first.buttons() and second.follow("first").address == first.address

    api.settle(running)
    assert not first.reload().all(id="waits") and not second.reload().all(id="waits")
    assert first.reload().buttons() == ["Undo the abort and run"]
