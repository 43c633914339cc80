from concurrent.futures import ThreadPoolExecutor

import pytest

import shardq
from shardq.v1.task_pb2 import FLOW_STEP_KIND_TASK, TASK_STATE_DONE, TASK_STATE_PENDING, FlowStep
from shardq_router.http.console.timeline import Timeline
from tests.router.console.scenes import HTML, spawn, task_step
from tests.support.stubs import settlement


def step(name, start, end=0):
    return FlowStep(
        name=name,
        kind=FLOW_STEP_KIND_TASK,
        state=TASK_STATE_DONE if end else TASK_STATE_PENDING,
        queue="q",
        create_time={"seconds": start},
        finish_time={"seconds": end},
    )


def test_steps_that_overlap_share_a_stage_and_a_step_that_comes_twice_counts_once():
    timeline = Timeline()
    timeline.add([step("2:b", 3, 9), step("1:a", 1, 2), step("3:c", 3, 4), step("4.0:m[2]", 9)])
    timeline.add([step("4.1:m[2]", 10), step("4.0:m[2]", 9, 11)])
    stages = timeline.stages()
    assert [[card.name for card in stage] for stage in stages] == [
        ["1:a"],
        ["2:b", "3:c"],
        ["4:m[2]"],
    ]
    assert stages[-1][0].states == {TASK_STATE_DONE: 1, TASK_STATE_PENDING: 1}


def test_a_fan_out_with_names_of_any_shape_is_counted_and_listed(api, queue, visitor):
    api.enqueue(queue, HTML)
    spawn(api, queue, [task_step(f"{HTML}{n}", f"{queue}.part") for n in range(130)])
    first, *others = api.pull_exactly(f"{queue}.part", 11)
    api.settle(first, "fail", error=HTML, permanent=True)
    api.complete_all(others)

    page = visitor.get("/task", queue=queue, key=HTML)
    assert not page.one("main").all("img")
    [dead] = page.follow("1 dead").rows()
    assert (dead["Step"], dead["Error"]) == (first.parent.step, HTML)
    assert len(page.follow("10 done").rows()) == 10
    still_open = page.follow("119 open")
    assert (len(still_open.rows()), len(still_open.follow("Next page").rows())) == (100, 19)
    assert page.follow("1 dead").follow(first.parent.step).follow(HTML).address == page.address


@pytest.mark.slow
def test_a_record_too_large_for_a_refresh_says_that_its_counts_are_bounds(api, queue, visitor):
    api.enqueue(queue, "k")
    spawn(api, queue, [task_step(f"1.{n}:part[6000]", f"{queue}.part") for n in range(6000)])
    api.settle_all([settlement(task) for task in api.pull_exactly(f"{queue}.part", 5)])
    page = visitor.get("/task", queue=queue, key="k")
    assert "lower bounds" in page.one(id="cut").text and "≥ 5 done" in page.text
    whole = page.follow("Count all once")
    assert "5,995 open" in whole.one("ol").text and "≥" not in whole.one(id="timeline").text
    api.call("DeleteQueue", name=queue)


def test_a_signal_is_sent_once_and_needs_a_name(api, queue, visitor):
    api.enqueue(queue, "k")
    spawn(api, queue, [], "signal 'approval'", until_events=1, signals=["approval"])
    page = visitor.get("/task", queue=queue, key="k")
    assert "name is required" in page.press("Send the signal", awaited="").problem
    assert "was sent" in page.press("Send the signal", data='"yes"').text
    assert "has changed" in page.press("Send the signal", data='"yes"').problem
    [signal] = api.pull_one(queue).flow.recent
    assert (signal.name, signal.result) == ("approval", b'"yes"')


def test_a_python_workflow_shows_its_stages_and_the_cause_of_its_death(cluster, queue, visitor):
    with shardq.Client(cluster.target) as client, ThreadPoolExecutor(1) as threads:
        worker = shardq.Worker(client)

        @worker.task(f"{queue}.part", max_attempts=1)
        def invert(number: int) -> float:
            return 1 / number

        @worker.workflow(queue)
        async def job(flow: shardq.Flow) -> None:
            await flow.all(flow.run(invert, 1), flow.run(invert, 2))
            await flow.map(invert, [3, 0, 4])

        job.options(key="k").enqueue()
        threads.submit(worker.run)
        try:
            assert client.wait(queue, "k", timeout=60).state == "dead"
        finally:
            worker.stop()

    page = visitor.get("/task", queue=queue, key="k")
    stages = page.one(id="timeline").all("li")
    assert [len(stage.all(**{"class": "card"})) for stage in stages] == [2, 1]
    assert "2 done" in stages[1].text and "ZeroDivisionError" in stages[1].text
    assert "ZeroDivisionError" in page.one(id="error").all("code")[0].text
    failed = page.follow("1 dead")
    cause, place = failed.follow(failed.rows()[0]["Step"]).one(id="error").all("code")
    assert cause.text == "ZeroDivisionError: division by zero" and place.text.endswith("in invert")
