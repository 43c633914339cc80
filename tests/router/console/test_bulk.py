from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from shardq_cluster.config.placement import wanted_owners
from shardq_cluster.format.identity import slot_of
from shardq_cluster.format.records import operation_identity
from tests.router.console.scenes import HTML, chained_traceback, kill, kill_each, traceback_of
from tests.router.console.visitor import Visitor
from tests.support.waiting import eventually


def has_ended(page):
    return "so far" not in page.one(id="progress").text


def once_ended(page):
    return eventually(lambda: (fresh := page.reload()) and has_ended(fresh) and fresh)


def test_one_error_is_counted_confirmed_and_redriven_once(api, queue, visitor):
    markup = HTML.replace("1", "x")
    kill(api, queue, 5, markup, "a")
    kill(api, queue, 2, "timed out", "b")
    dead = visitor.get("/dead", queue=queue)
    assert [(row["Tasks"], row["Error"]) for row in dead.rows()] == [
        ("5", markup),
        ("2", "timed out"),
    ]

    question = once_ended(dead.press("Redrive…", within=dead.all("tr")[1]))
    assert question.one(id="matched").text == "5"
    assert api.stats(queue).dead == 7

    started = question.press("Redrive them")
    assert once_ended(started).one(id="changed").text == "5"
    assert {task.key[0] for task in api.pull_exactly(queue, 5)} == {"a"}
    assert api.stats(queue).dead == 2
    again = question.press("Redrive them", rate="7")
    assert again.address == f"{started.address}&notice=confirmed-before"
    listed = [row for row in visitor.get("/operations").rows() if queue in row["Filter"]]
    assert [row["Operation"] for row in listed] == ["Redrive", "Redrive dry run"]


def test_a_redrive_among_chained_tracebacks_takes_exactly_its_row(api, queue, visitor):
    kill(api, queue, 150, traceback_of(TimeoutError("timed out")), "plain")
    kill(api, queue, 100, chained_traceback(), "chained")
    dead = visitor.get("/dead", queue=queue)
    assert [(row["Tasks"], row["Error"]) for row in dead.rows()] == [
        ("150", "TimeoutError: timed out"),
        ("100", "RuntimeError: do not retry"),
    ]
    listed = dead.follow("TimeoutError: timed out").rows()
    assert {row["Last error"] for row in listed} == {"TimeoutError: timed out"}

    question = once_ended(dead.press("Redrive…", within=dead.all("tr")[1]))
    assert once_ended(question.press("Redrive them")).one(id="changed").text == "150"
    assert {task.key[:7] for task in api.list_tasks(queue=queue, state="TASK_STATE_DEAD")} == {
        "chained"
    }
    assert api.stats(queue).dead == 100


def test_errors_are_grouped_by_kind(api, queue, visitor):
    kill_each(api, queue, [f"order {number} not found" for number in range(280)], "a")
    kill(api, queue, 20, "card declined", "b")
    rows = visitor.get("/dead", queue=queue).rows()
    assert [(row["Tasks"], row["Error"]) for row in rows] == [
        ("280", "order * not found"),
        ("20", "card declined"),
    ]


def test_kinds_that_are_left_out_are_counted(api, queue, visitor):
    kill_each(api, queue, [f"no {'x' * length}" for length in range(1, 104)])
    omitted = visitor.get("/dead", queue=queue).one(id="omitted")
    assert "3 tasks with 3 rarer kinds" in omitted.text


def test_the_row_without_an_error_matches_only_its_own_tasks(api, queue, visitor):
    kill(api, queue, 2, "", "a")
    kill(api, queue, 1, "no", "b")
    dead = visitor.get("/dead", queue=queue)
    assert (
        once_ended(dead.press("Redrive…", within=dead.all("tr")[1])).one(id="matched").text == "2"
    )


def test_deleting_touches_only_what_was_counted(api, queue, visitor):
    api.fill(queue, 3, "old")
    api.fill(queue, 2, "new")
    question = once_ended(visitor.get("/tasks", queue=queue, key="old").press("Delete…"))
    api.enqueue(queue, "old, but after the count")
    assert "erased for good" in question.text
    assert "'fast'" in question.press("Delete them", rate="fast").problem
    once_ended(question.press("Delete them"))
    left = sorted(task.key for task in api.list_tasks(queue=queue))
    assert left == ["new0", "new1", "old, but after the count"]


def test_a_count_of_none_offers_nothing(api, queue, visitor):
    api.enqueue(queue, "k")
    question = once_ended(visitor.get("/tasks", queue=queue, key="other").press("Delete…"))
    assert "nothing to delete" in question.text and question.buttons() == ["Count again"]


def test_there_is_no_bulk_action_without_a_filter(api, queue, visitor):
    assert not visitor.get("/tasks").buttons()
    api.enqueue(queue)
    emptied = visitor.get("/tasks", queue=queue).press("Delete…", queue=" ")
    assert "the filter is empty" in emptied.problem


@pytest.mark.slow
def test_stop_during_a_batch_counts_that_batch_and_starts_no_other(make_cluster):
    cluster = make_cluster(shards=2)
    api, visitor = cluster.api, Visitor(cluster.http)
    api.fill("orders", 3000)
    question = once_ended(visitor.get("/tasks", queue="orders").press("Delete…"))
    operation = api.call("GetOperation", id=question.address.partition("=")[2]).operation
    home = wanted_owners({"a": 1, "b": 1})[slot_of(operation_identity(operation.confirmation_id))]
    other = "b" if home == "a" else "a"

    with ThreadPoolExecutor(1) as threads, psycopg.connect(cluster.dsn) as blocker:
        # A batch waits for these rows, on the shard that does not keep the operation.
        rows = f"SELECT FROM shardq_{cluster.name}_{other}.tasks WHERE queue = 'orders'"
        locked = blocker.execute(f"{rows} FOR UPDATE").rowcount
        running = question.press("Delete them")
        waiting = "SELECT FROM pg_locks WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))"
        eventually(lambda: blocker.execute(waiting).fetchall())
        stop = threads.submit(running.press, "Stop")
        eventually(lambda: "stopping" in running.reload().one(id="head").text)
        blocker.rollback()
        stopped = once_ended(stop.result())
        assert 0 < locked - blocker.execute(rows).rowcount <= 250

    erased = 3000 - api.stats("orders").pending
    assert stopped.one(id="changed").text == f"{erased:,}"
    assert "stopped" in stopped.one(id="head").text

    rest = once_ended(stopped.press("Count what is left…"))
    assert rest.one(id="matched").text == f"{3000 - erased:,}"
    once_ended(rest.press("Delete them"))
    assert not api.stats("orders").pending
