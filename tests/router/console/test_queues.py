import json

import pytest

from shardq.v1.admin_service_pb2 import Queue, QueueStats
from shardq_router.http.console.queue_form import SETTINGS
from shardq_router.http.console.rendering import templates
from tests.router.console.scenes import kill
from tests.support.stubs import seconds


def settings_of(api, queue):
    return api.call("GetQueue", name=queue).queue


def test_search_shows_the_counts_of_matching_queues(api, queue, visitor):
    kill(api, f"{queue}.a", 2, "no")
    api.fill(f"{queue}.a", 1200, "later", delay=seconds(3600))
    api.fill(f"{queue}.a", 4, "now")
    api.pull_one(f"{queue}.a")
    api.configure(f"{queue}.b", paused=True)
    api.enqueue(f"other-{queue}")

    page = visitor.get("/", prefix=f" {queue} ")

    busy, paused = page.rows()
    assert [busy[each] for each in ("Pending", "Due", "Leased", "Dead")] == ["1,203", "3", "1", "2"]
    assert (busy["Blocked by"], paused["Blocked by"]) == ("", "paused")
    assert busy["Oldest due"][0].isdigit() and paused["Oldest due"] == "\N{EN DASH}"
    sample = json.loads(page.one(id=f"queue-{queue}.a")["data-sample"])
    assert sample["totals"] == {"enqueued": 1206, "completed": 0, "failed": 2}


def test_a_count_that_stopped_early_says_so():
    due = templates.get_template("queue_parts.html").module.due
    assert "≥ 5,000" in due(QueueStats(due=5000, due_is_lower_bound=True))
    assert due(QueueStats(due=5000)).strip() == "5,000"


def test_pause_and_resume_return_to_the_same_search(api, queue, visitor):
    api.enqueue(queue)
    page = visitor.get("/", prefix=queue).press("Pause")
    assert page.address == f"/?prefix={queue}&notice=paused"
    assert not api.pull(queue)
    page.press("Resume")
    assert api.pull_one(queue)


def test_a_queue_may_be_named_like_a_path(api, visitor):
    api.configure("..", max_attempts=3)
    assert visitor.get("/", prefix="..").follow("..").one("h1").text == ".."


def test_the_form_has_every_setting():
    fields = set(Queue.DESCRIPTOR.fields_by_name) - {"name", "paused"}
    assert {setting.field for setting in SETTINGS} == fields


def test_settings_are_saved_shown_and_reset(api, queue, visitor):
    api.configure(queue, max_attempts=3)
    typed = {"breaker.failure_ratio": "0.25", "breaker.window": "90s", "topics": f"{queue}.*, x.y"}
    page = visitor.get("/queue", name=queue).press(
        "Save settings", lease=" 1H 30m ", max_attempts="", hold_group_on_dead="yes", **typed
    )

    saved = settings_of(api, queue)
    assert (saved.lease.seconds, saved.max_attempts, saved.hold_group_on_dead) == (5400, 25, True)
    assert (saved.breaker.failure_ratio, saved.breaker.window.seconds) == (0.25, 90)
    assert set(saved.topics) == {f"{queue}.*", "x.y"}
    assert page.one("input", name="lease")["value"] == "1h30m"
    assert "No setting was changed" in page.press("Save settings").text

    breaker = {each.path: "" for each in SETTINGS if each.field == "breaker"}
    page.press("Save settings", **breaker, topics="")
    assert not settings_of(api, queue).HasField("breaker")
    assert not settings_of(api, queue).topics


def test_an_old_page_does_not_undo_another_change(api, queue, visitor):
    api.configure(queue, max_attempts=3)
    page = visitor.get("/queue", name=queue)
    api.configure(queue, max_attempts=7)
    page.press("Save settings", retention="0")
    saved = settings_of(api, queue)
    assert (saved.max_attempts, saved.retention.seconds) == (7, 0)


@pytest.mark.parametrize(
    ("name", "typed", "words"),
    [
        ("lease", "1M", "not a duration"),
        ("lease", "2d", "24 h"),
        ("retention", "9" * 20 + "d", "10,000 years"),
        ("max_attempts", "1.5", "whole number"),
        ("max_attempts", "4294967296", "whole number"),
        ("demoted_share", "0,5", "such as 10 or 0.5"),
        ("demoted_share", "nan", "0 or more"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_setting_is_explained_and_the_typing_kept(api, queue, visitor, name, typed, words):
    before = api.configure(queue, max_attempts=3)
    page = visitor.get("/queue", name=queue).press(
        "Save settings", min_backoff="5s", **{name: typed}
    )
    assert page.status == 400
    assert name in page.problem and words in page.problem
    assert page.one("input", name=name)["value"] == typed
    assert settings_of(api, queue) == before

    page.press("Save settings", **{name: ""})
    assert settings_of(api, queue).min_backoff.seconds == 5


def test_an_unknown_queue_is_not_found(queue, visitor):
    page = visitor.get("/queue", name=queue)
    assert page.status == 404 and queue in page.problem
