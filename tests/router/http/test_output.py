"""Output as server-sent events."""

import json
from contextlib import closing

import pytest

from tests.router.api.test_output import append
from tests.router.http.client import finish
from tests.router.http.examples import blocks


@pytest.fixture
def task(api, queue):
    api.enqueue(queue, "k")
    return api.pull_one(queue)


@pytest.fixture
def path(queue):
    return f"/v1/queues/{queue}/output?key=k"


def events_of(response):
    """As a browser reads them, as they come."""
    fields = {}
    for line in response:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if name:
            fields[name] = value
        elif line == b"\n":
            if "data" in fields:
                yield fields.get("event"), fields.get("id"), json.loads(fields["data"])
            fields = {}


def test_events_come_while_the_task_runs_and_a_browser_is_told_to_stop(http, api, task, path):
    with closing(http.start("GET", path)) as connection:
        response = connection.getresponse()
        assert response.headers["content-type"] == "text/event-stream"
        events = events_of(response)
        append(api, task, b'{\r\n"text":\n\n"a\\n\\nid: 9"}')
        item = {"number": 1, "attempt": 1, "delivery": 1, "value": {"text": "a\n\nid: 9"}}
        assert next(events) == (None, "1", item)
        api.settle(task, "fail", permanent=True)
        assert list(events) == [("end", "end", {"state": "TASK_STATE_DEAD"})]
    assert http.get(path, last_event_id="end").status == 204


def test_it_resumes_as_the_manual_shows(http, api, task, path):
    append(api, task, b'{"text":"It"}', b'{"text":"depends."}')
    api.settle(task)
    [session] = blocks("output.md", "console")
    shown = session.partition("\n")[2] + "\n"
    assert http.get(f"{path}&after=0", last_event_id="1").body.decode() == shown
    assert http.get(f"{path}&after=1").body.decode() == shown


def test_a_deletion_ends_the_stream_with_an_error(http, api, queue, task, path):
    with closing(http.start("GET", path)) as connection:
        events = events_of(connection.getresponse())
        api.operate("DeleteTasks", filter={"queue": queue})
        [(kind, _, error)] = events
    assert (kind, error["reason"]) == ("error", "NOT_FOUND")


def test_mistakes_are_refused_before_the_stream(http, task, path):
    assert http.get(path + "x").refused(404, "no task")
    assert http.get(path[:-1]).refused(400, "key is required")
    assert http.get(path, last_event_id="-1").refused(400, "Last-Event-ID")
    assert http.get(path + "&since=1").refused(400, "not a parameter")
    assert finish(http.start("HEAD", path)).status == 200
