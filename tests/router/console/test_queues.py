import json
import re

import pytest

from shardq.v1.admin_service_pb2 import Queue, QueueStats
from shardq_router.http.console.rendering import templates
from shardq_router.http.console.settings_form import QUEUE
from tests.router.console.scenes import HTML, kill
from tests.support.stubs import seconds
from tests.support.waiting import eventually

SETTINGS = QUEUE.settings


def settings_of(api, queue):
    return api.call("GetQueue", name=queue).queue


def test_search_shows_the_counts_of_matching_queues(api, queue, visitor):
    kill(api, f"{queue}.a", 2, "no")
    api.fill(f"{queue}.a", 1200, "later", delay=seconds(3600))
    api.fill(f"{queue}.a", 4, "now")
    api.configure(f"{queue}.b", paused=True)
    api.enqueue(f"other-{queue}")

    with api.subscribe(f"{queue}.a") as consumer:
        consumer.take(1)
        eventually(lambda: api.stats(f"{queue}.a").consumers)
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
    page.press("Save settings", retention="0s")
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
        ("demoted_share", "nan", "must be 0 to 1"),
        ("demoted_share", "-1", "must be 0 to 1"),
        ("breaker.failure_ratio", "1e13", "must be above 0, up to 1"),
        ("dead_retention", "0", "needs a unit"),
        ("dead_retention", "30", "write 30d"),
        ("idle_expiry", "7", "or off"),
        ("retention", "off", "cannot be off"),
        ("max_backoff", "1s", "must not exceed max_backoff"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_setting_is_explained_and_the_typing_kept(api, queue, visitor, name, typed, words):
    before = api.configure(queue, max_attempts=3)
    page = visitor.get("/queue", name=queue).press(
        "Save settings", min_backoff="5s", **{name: typed}
    )
    assert page.status == 400
    assert name.removeprefix("breaker.") in page.problem and words in page.problem
    assert page.one("input", name=name)["value"] == typed
    assert settings_of(api, queue) == before

    page.press("Save settings", **{name: ""})
    assert settings_of(api, queue).min_backoff.seconds == 5


def test_an_unknown_queue_is_not_found(queue, visitor):
    page = visitor.get("/queue", name=queue)
    assert page.status == 404 and queue in page.problem


@pytest.mark.parametrize("name", [each.path for each in SETTINGS if each.zero])
def test_a_zero_that_would_not_mean_zero_is_refused_beside_its_field(api, queue, visitor, name):
    before = api.configure(queue, max_attempts=3)
    page = visitor.get("/queue", name=queue).press("Save settings", **{name: "0"})
    assert page.status == 400 and page.one("input", name=name)["aria-invalid"] == "true"
    assert "off" in page.one(id="mistake").text
    assert settings_of(api, queue) == before


@pytest.mark.parametrize("name", [each.path for each in SETTINGS if each.zero])
def test_no_refusal_advises_a_zero_that_the_field_refuses(api, queue, visitor, name):
    api.configure(queue, max_attempts=3)
    page = visitor.get("/queue", name=queue)
    too_small = {"rate_limit": ["1e-9"], "idle_expiry": ["1s"]}.get(name.rpartition(".")[2], [])
    for typed in ("-1", "1e20", "400000d", *too_small):
        refused = page.press("Save settings", **{name: typed})
        assert not re.search(r"(be|from|or) 0\b(?!\.5)", refused.problem)


def test_an_answer_holds_only_for_the_times_that_were_asked_about(api, queue, visitor):
    api.fill(queue, 2)
    asked = visitor.get("/queue", name=queue).press("Save settings", idle_expiry="7d")
    assert "with its 2 tasks" in asked.problem
    again = asked.press("Save settings anyway", idle_expiry="7h")
    assert "to 7h" in again.problem and not settings_of(api, queue).HasField("idle_expiry")
    again.press("Save settings anyway")
    assert settings_of(api, queue).idle_expiry.seconds == 7 * 3600


def test_one_backoff_never_moves_the_other(api, queue, visitor):
    api.enqueue(queue)
    refused = visitor.get("/queue", name=queue).press("Save settings", min_backoff="2h")
    assert "must not exceed max_backoff, 1h" in refused.problem
    api.configure(queue, min_backoff={"seconds": 7200})
    visitor.get("/queue", name=queue).press("Save settings", min_backoff="1m")
    saved = settings_of(api, queue)
    assert (saved.min_backoff.seconds, saved.max_backoff.seconds) == (60, 7200)


def test_a_limit_that_is_stored_as_zero_reads_off(api, queue, visitor):
    api.configure(queue, max_leased=0, rate_limit=5)
    page = visitor.get("/queue", name=queue).press("Save settings", rate_limit="off")
    shown = [page.one("input", name=name)["value"] for name in ("max_leased", "rate_limit")]
    assert shown == ["off", "off"] and settings_of(api, queue).rate_limit == 0


def test_an_old_page_asks_before_it_replaces_another_change(api, queue, visitor):
    api.configure(queue, max_attempts=3, per_tenant={"weight": 2})
    page = visitor.get("/queue", name=queue)
    api.configure(queue, max_attempts=7, per_tenant={"weight": 4})
    refused = page.press("Save settings", max_attempts="5", **{"per_tenant.max_leased": "9"})
    assert "has become 7" in refused.problem and settings_of(api, queue).max_attempts == 7

    refused.press("Save settings")
    saved = settings_of(api, queue)
    assert (saved.max_attempts, saved.per_tenant.weight, saved.per_tenant.max_leased) == (5, 4, 9)


def test_an_old_page_does_not_bring_back_a_deleted_queue(api, queue, visitor):
    api.enqueue(queue)
    page = visitor.get("/queue", name=queue)
    api.operate("DeleteQueue", name=queue)
    eventually(lambda: page.reload().status == 404)
    assert page.press("Pause").status == page.reload().status == 404


def test_due_tasks_without_a_consumer_are_a_warning_until_one_comes(api, queue, visitor):
    api.fill(queue, 2)
    for page in visitor.get("/queue", name=queue), visitor.get("/task", queue=queue, key="k0"):
        assert f"nothing consumes the queue {queue}" in page.one(id="why").text
    assert (
        f"Nothing consumes {queue}"
        in visitor.get("/tenants", queue=queue).one(id="no-consumer").text
    )
    assert visitor.get("/", prefix=queue).rows()[0]["Blocked by"] == "no consumer"

    with api.subscribe(queue, worker=HTML) as consumer:
        consumer.take(1)
        eventually(lambda: not visitor.get("/tenants", queue=queue).all(id="no-consumer"))
        [row] = eventually(lambda: visitor.get("/workers", queue=queue).rows())
    assert (row["Worker"], row["Tasks held"], row["Queues"]) == (HTML, "1", queue)


def test_the_warning_allows_for_a_consumer_that_is_busy_between_pulls(api, queue, visitor):
    api.fill(queue, 2)
    api.pull_one(queue, lease=seconds(3600))

    def warnings():
        return "".join(each.text for each in visitor.get("/queue", name=queue).all(id="why"))

    eventually(lambda: "pulls only between tasks" in warnings())
