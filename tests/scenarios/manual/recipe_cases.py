"""Tests of the manual's recipes, which test_tutorial.py runs as a user's project."""

from datetime import timedelta
from runpy import run_path
from types import SimpleNamespace

import pytest


@pytest.fixture
def page(shardq_kit):
    recipes = SimpleNamespace(**run_path("recipes.py"))

    def payloads_run(queue, **span):
        ran = shardq_kit.run(recipes.worker, advance=timedelta(**span))
        return [task.payload for task in ran if task.queue == queue]

    recipes.payloads_run = payloads_run
    with recipes.client:
        yield recipes


def test_only_an_unanswered_ticket_is_escalated(page):
    page.ticket_opened(1)
    page.ticket_opened(2)
    page.ticket_answered(1)
    assert page.payloads_run("escalate", hours=3) == []
    assert page.payloads_run("escalate", hours=1) == [{"ticket": 2}]
    page.ticket_answered(2)
    assert page.payloads_run("escalate", hours=2) == []
    page.ticket_answered(2)


def test_a_burst_of_edits_is_indexed_once(page):
    for revision in range(3):
        page.document_saved("handbook", revision)
    assert page.payloads_run("reindex", minutes=5) == [{"document": "handbook", "revision": 2}]


def test_an_accounts_tasks_keep_their_order(page):
    for cents in range(10):
        page.money_moved("ada", cents)
    assert [payload["cents"] for payload in page.payloads_run("post")] == list(range(10))


def test_polling_costs_no_attempt(page):
    handle = page.fetch.enqueue("june")
    assert len(page.payloads_run("fetch", minutes=2)) > 3
    page.finished_exports.add("june")
    page.payloads_run("fetch", minutes=1)
    assert (handle.result(), handle.get().attempt) == ("fetched", 1)


def test_the_limit_and_the_schedule_are_stored(page):
    assert page.client.get_queue("sms").rate_limit == 50
    assert page.client.get_schedule("nightly").queue == "report"


def test_a_redrive_takes_only_the_matching_errors(page, shardq_kit):
    @page.worker.task("flaky", max_attempts=1)
    def flaky(error: str):
        raise OSError(error)

    flaky.enqueue("timed out")
    flaky.enqueue("refused")
    shardq_kit.run(page.worker, raise_errors=False)
    assert page.redrive("flaky") == 1
    assert [task.payload for task in shardq_kit.enqueued("flaky")] == [{"error": "timed out"}]
