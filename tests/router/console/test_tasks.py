import time

import pytest

from shardq.v1.task_pb2 import TASK_STATE_CANCELLED
from shardq_router.http.console import inputs
from tests.router.console.scenes import HTML, kill
from tests.support.stubs import seconds


def keys(page):
    return sorted(row["Key"] for row in page.rows())


def test_each_filter_narrows_the_list(api, queue, visitor):
    kill(api, queue, 1, "card declined", "dead")
    api.enqueue(queue, "grouped", group="g")
    api.enqueue(queue, "tagged", tenant="acme", headers={"tenant": "a=b"})
    api.enqueue(queue, "far", due_time={"seconds": 4_102_444_800})

    for wanted, expected in [
        ({}, ["dead0", "far", "grouped", "tagged"]),
        ({"state": "dead"}, ["dead0"]),
        ({"key": "ta"}, ["tagged"]),
        ({"key": " ta "}, ["tagged"]),
        ({"key": '"ta "'}, []),
        ({"tenant": "acme"}, ["tagged"]),
        ({"group": "g"}, ["grouped"]),
        ({"header": "tenant = a=b"}, ["tagged"]),
        ({"error": "declined"}, ["dead0"]),
        ({"from": "2100-01-01 09:00 Asia/Tokyo"}, ["far"]),
        ({"before": "2h"}, []),
        ({"from": "2100-01-01 00:00:01 UTC"}, []),
        ({"before": "2100-01-01T01:00+01:00", "state": "pending"}, ["grouped", "tagged"]),
    ]:
        assert keys(visitor.get("/tasks", queue=queue, **wanted)) == expected, wanted


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ({"state": "asleep"}, "must be one of pending"),
        ({"header": "tenant"}, "name=value"),
        ({"from": "2030-01-31 09:30"}, "no time zone"),
        ({"before": "0001-01-01T00:00+05:00"}, "outside the years"),
        ({"queue": "a b"}, "queue"),
        ({"key": "a\0"}, "NUL"),
        ({"page": "x"}, "the page in this address"),
    ],
)
def test_a_bad_filter_is_explained_beside_its_form(visitor, wanted, words):
    page = visitor.get("/tasks", **wanted)
    assert page.status == 400 and words in page.problem
    assert page.all("form", role="search") and not page.buttons()


def test_pages_cover_every_task_once(api, queue, visitor):
    enqueued = api.fill(queue, 70)
    first = visitor.get("/tasks", queue=queue)
    assert sorted(keys(first) + keys(first.follow("Next page"))) == sorted(enqueued)


def test_users_text_stays_text(api, queue, visitor):
    fields = {"group": HTML, "payload": HTML.encode(), "headers": {HTML: HTML, "items": "x"}}
    api.enqueue(queue, HTML, **fields)
    api.settle(api.pull_one(queue), "fail", error=HTML, permanent=True)

    listing = visitor.get("/tasks", queue=queue, key=HTML, error=HTML)
    task = listing.follow(HTML)
    missing = visitor.get("/task", queue=queue, key=HTML[:20])
    assert task.one("h1").text == HTML
    assert [each.text for each in task.all("pre")] == [HTML, HTML, HTML]
    assert HTML[:10] in missing.problem
    for page in listing, task, missing:
        assert not page.one("main").all("img") and not page.one("main").all("script")


def test_the_list_shows_a_tracebacks_message(api, queue, visitor):
    kill(api, queue, 1, "Traceback (most recent call last):\n  File 'a.py'\nKeyError: 'cents'\n")
    assert visitor.get("/tasks", queue=queue).rows()[0]["Last error"] == "KeyError: 'cents'"


def test_any_key_can_be_opened_and_acted_on(api, queue, visitor):
    key = " a/../b?c=d&e#f%2F+\r\n\t\N{SNOWMAN} "
    api.enqueue(queue, key, group="\n", delay=seconds(3600))
    listing = visitor.get("/tasks", queue=queue)
    visitor.get(listing.one("a", **{"class": "name"})["href"]).press("Run now")
    assert api.pull_one(queue).key == key


def test_large_and_binary_data_is_cut_and_downloads_whole(api, queue, visitor):
    payload = b"\0\xff" + b"x" * 100_000
    api.enqueue(queue, "k", payload=payload)
    api.settle(api.pull_one(queue), result="gr\N{LATIN SMALL LETTER U WITH DIAERESIS}n".encode())

    page = visitor.get("/task", queue=queue, key="k")
    assert page.one(id="payload").one("pre").text.startswith("\N{SYMBOL FOR NULL}\\xffxxx")
    assert "The first 32,768 of 100,002 bytes" in page.text
    assert page.one(id="result").one("pre").text == "gr\N{LATIN SMALL LETTER U WITH DIAERESIS}n"
    assert not page.buttons()
    download = page.follow("Download")
    assert download.body == payload
    assert download.headers["content-type"] == "application/octet-stream"
    assert download.headers["content-disposition"].startswith("attachment")


def test_move_takes_a_delay_or_a_time(api, queue, visitor):
    api.enqueue(queue, "k")
    page, start = visitor.get("/task", queue=queue, key="k"), int(time.time())
    page = page.press("Move the task", when="2h")
    assert start + 7200 <= api.get(queue, "k").due_time.seconds <= time.time() + 7200

    moved = page.press("Move the task", when="9999-12-31 23:59Z")
    assert api.get(queue, "k").due_time.ToJsonString() == "9999-12-31T23:59:00Z"
    assert "9999-12-31 23:59:00 UTC" in moved.text

    assert "has changed" in page.press("Move the task", when="1h").problem
    refused = moved.press("Move the task", when="soon")
    assert refused.status == 400 and "'soon'" in refused.problem


def test_cancel_says_what_happened(api, queue, visitor):
    api.enqueue(queue, "late")
    late = visitor.get("/task", queue=queue, key="late")
    api.settle(api.pull_one(queue))
    assert "already finished" in late.press("Cancel the task").text
    assert "done" in late.press("Run now").problem

    api.enqueue(queue, "k")
    assert (
        "was cancelled" in visitor.get("/task", queue=queue, key="k").press("Cancel the task").text
    )
    assert api.get(queue, "k").state == TASK_STATE_CANCELLED


@pytest.mark.parametrize("value", ["", " a", "a\n", "a b", '"a"', '""', '" a"', '"\\ud800"', '"'])
def test_any_name_can_be_typed(value):
    typed = inputs.as_typed(value)
    assert inputs.name(f" {typed} ") == value and "\n" not in typed


def test_an_old_page_does_not_revive_or_cancel_another_run(api, queue, visitor):
    kill(api, queue, 1, "no")
    page = visitor.get("/task", queue=queue, key="k0")
    assert "do not retry" in page.text
    page.press("Revive the task")
    api.settle(api.pull_one(queue), "fail", permanent=True)
    for label in "Revive the task", "Cancel the task":
        assert "new run" in page.press(label).problem
    assert api.stats(queue).dead == 1
    assert "was cancelled" in page.press("Cancel the task", any_run="yes").text


def test_a_task_is_enqueued_by_hand_once(api, queue, visitor):
    form = visitor.get("/enqueue", queue=queue)
    typed = {"payload": '{"a":\r\n1}', "tenant": "acme", "headers": "x=1\r\n\r\ny=2", "when": "1h"}
    refused = form.press("Enqueue", **typed | {"payload": "{a: 1}"})
    assert "looks like JSON" in refused.one(id="mistake").text
    question = refused.press("Enqueue", payload=typed["payload"])
    assert f"there is no queue {queue}" in question.problem

    assert "was enqueued" in question.press("Enqueue anyway").text
    assert "already has a task" in question.press("Enqueue anyway").problem
    [task] = api.list_tasks(queue=queue, include_payloads=True)
    assert (task.payload, task.tenant, task.headers) == (b'{"a":\n1}', "acme", {"x": "1", "y": "2"})
    assert task.due_time.seconds > time.time() + 3000
