from tests.router.console.scenes import HTML, kill
from tests.support.waiting import eventually


def once_ended(page):
    return eventually(lambda: (fresh := page.reload()) and "Ended" in fresh.text and fresh)


def test_one_error_is_counted_confirmed_and_redriven_once(api, queue, visitor):
    kill(api, queue, 5, HTML, "a")
    kill(api, queue, 2, "timed out", "b")
    dead = visitor.get("/dead", queue=queue)
    assert [(row["Tasks"], row["Error"]) for row in dead.rows()] == [
        ("5", HTML),
        ("2", "timed out"),
    ]

    question = once_ended(dead.press("Redrive…", within=dead.all("tr")[1]))
    assert question.one(id="matched").text == "5"
    assert api.stats(queue).dead == 7

    started = question.press("Redrive them")
    assert once_ended(started).one(id="changed").text == "5"
    assert {task.key[0] for task in api.pull_exactly(queue, 5)} == {"a"}
    assert api.stats(queue).dead == 2
    assert question.press("Redrive them").address == started.address
    assert any(queue in row["Filter"] for row in visitor.get("/operations").rows())


def test_tasks_without_an_error_have_no_button_that_would_match_all(api, queue, visitor):
    kill(api, queue, 1, "")
    assert visitor.get("/dead", queue=queue).buttons() == ["Redrive all…"]


def test_deleting_touches_only_the_filter(api, queue, visitor):
    api.fill(queue, 3, "old")
    api.fill(queue, 2, "new")
    question = visitor.get("/tasks", queue=queue, key="old").press("Delete…")
    assert "erased for good" in question.text
    assert "'fast'" in question.press("Delete them", rate="fast").problem
    once_ended(question.press("Delete them"))
    assert sorted(task.key for task in api.list_tasks(queue=queue)) == ["new0", "new1"]


def test_a_slow_operation_can_be_stopped(api, queue, visitor):
    api.fill(queue, 300)
    question = visitor.get("/tasks", queue=queue).press("Cancel…")
    stopped = question.press("Cancel them", rate="1").press("Stop")
    assert "stopped" in stopped.one(id="head").text
    assert api.stats(queue).pending > 0


def test_there_is_no_bulk_action_without_a_filter(visitor):
    assert not visitor.get("/tasks").buttons()
