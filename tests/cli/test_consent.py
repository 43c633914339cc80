"""A command that would erase or rerun work says how much, and asks."""

import os
import pty
import subprocess

import pytest

from shardq._cli import consent
from shardq.v1.admin_service_pb2 import OPERATION_STATE_STOPPED
from tests.cli.test_bulk import kill_all
from tests.support.cluster import shardq
from tests.support.stubs import fails_with
from tests.support.waiting import eventually


@pytest.fixture
def dead(api, queue):
    kill_all(api, queue, 3, "no")
    return queue


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("queue set Q --dead-retention 0s", "erases 3 dead tasks of Q at once"),
        ("queue set Q --dead-retention 30d", "erases 3 dead tasks of Q within that time"),
        ("queue set Q --idle-expiry 7s", "deletes Q with its 3 tasks"),
        ("queue delete Q", "erases Q, with 3 unfinished tasks"),
        ("bulk retry Q", "reruns 3 dead tasks of Q"),
        ("bulk cancel Q", "cancels 3 tasks of Q"),
        ("bulk delete Q --state dead --no-wait", "erases 3 dead tasks of Q"),
    ],
)
def test_it_changes_nothing_without_a_yes(cli, dead, monkeypatch, command, words):
    arguments, words = command.replace("Q", dead).split(), words.replace("Q", dead)
    before = standing(cli, dead)
    if command.startswith("queue"):
        said = cli(*arguments, status=2, input="y\n").stderr
        assert words in said and "add --yes" in said
    monkeypatch.setattr(consent, "has_terminal", lambda: True)
    assert words in cli(*arguments, status=1, input="\n").stderr
    assert standing(cli, dead) == before
    cli(*arguments, input="y\n")
    eventually(lambda: standing(cli, dead) != before)


def test_a_script_that_names_its_action_goes_on_and_is_told_how_much(cli, dead):
    assert cli("bulk", "retry", dead).stdout == "3 tasks matched, 3 retried.\n"


def standing(cli, queue):
    return [(it["queue"], it["stats"]["dead"]) for it in cli.json("queues", "--prefix", queue)]


def test_what_comes_while_it_asks_is_left_alone(cli, api, dead, monkeypatch):
    monkeypatch.setattr(consent, "has_terminal", lambda: True)
    monkeypatch.setattr(consent.click, "confirm", lambda *_, **__: api.enqueue(dead, "new"))
    assert "3 deleted" in cli("bulk", "delete", dead, input="y\n").stdout
    assert [task.key for task in api.list_tasks(queue=dead)] == ["new"]


def test_finished_tasks_count_too_also_when_a_reset_shortens_their_retention(cli, api, queue):
    cli("queue", "set", queue, "--retention", "7d")
    api.cancel(queue, api.fill(queue, 1)[0])
    for command, status in (["set", queue, "--reset", "retention"], 2), (["delete", queue], 0):
        assert "1 done or cancelled task" in cli("queue", *command, status=status).stderr


def test_with_nothing_to_lose_it_does_not_ask(cli, dead):
    cli("queue", "set", dead, "--retention", "0s", "--dead-retention", "off")
    assert cli.json("bulk", "delete", dead, "--state", "pending")["matched"] == 0


@pytest.mark.parametrize(
    ("option", "typed", "advice"),
    [
        ("--dead-retention", "0", "0s to erase at once, or off"),
        ("--dead-retention", "30", "30d"),
        ("--idle-expiry", "7", "7d"),
        ("--retention", "0", "0s"),
        ("--retention", "off", "cannot be off"),
    ],
)
def test_a_duration_that_can_erase_needs_its_unit(offline, option, typed, advice):
    assert advice in offline("queue", "set", "q", option, typed, "--yes", status=2).stderr


def test_off_switches_a_setting_off(cli, queue):
    on = {"dead-retention": "1d", "idle-expiry": "1d", "on-dead": "a", "rate-limit": "5"}
    cli("queue", "set", queue, *(f"--{name}={value}" for name, value in on.items()))
    after = cli.json("queue", "set", queue, *(f"--{name}=Off" for name in on))
    assert not any(after[name.replace("-", "_")] for name in on)
    assert after["dead_retention"] is None


def test_a_real_terminal_is_asked(cli, api, dead):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    command = shardq("bulk", "retry", dead)
    ended = subprocess.run(command, stdin=terminal, capture_output=True, env=cli.process_env)
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    assert b"Go ahead? [y/N]" in ended.stderr and api.stats(dead).pending == 3


@pytest.mark.parametrize(
    ("command", "retention", "words"),
    [
        ("bulk cancel Q", "1h", "revived for 1h, and are then erased"),
        ("bulk cancel Q", "0s", "erased at once"),
        ("bulk delete Q", "1h", "A step fails its chain or its workflow"),
        ("queue delete Q", "1h", "A step fails its chain or its workflow"),
        ("bulk retry Q", "1h", "carries on through its later steps"),
        ("bulk delete --tenant Q", "1h", "the tenant's chains"),
    ],
)
def test_the_question_says_what_else_follows(cli, dead, command, retention, words):
    cli("queue", "set", dead, "--retention", retention)
    assert words in cli.declined(*command.replace("Q", dead).split())


def test_a_count_that_was_stopped_is_neither_offered_nor_confirmed(cli, api, queue):
    api.fill(queue, 10_000)

    def stopped_in_time():
        started = api.call("DeleteTasks", filter={"queue": queue}, dry_run=True).operation
        stopped = api.call("StopOperation", id=started.id).operation
        return stopped.state == OPERATION_STATE_STOPPED and stopped

    count = eventually(stopped_in_time)
    assert "operation confirm" not in cli("operation", "await", count.id, status=1).output
    assert "Count again" in cli("operation", "confirm", count.id, status=1).stderr
    with fails_with("FAILED_PRECONDITION", "count again"):
        api.call("ConfirmOperation", id=count.id)
    assert api.stats(queue).pending == 10_000


def test_a_mistyped_name_is_pointed_out(cli, api, dead):
    for command in "tasks", "errors":
        assert f"There is no queue {dead}x" in cli(command, f"{dead}x").stderr
        assert "no queue" not in cli(command, dead, "--state", "pending").stderr
    api.enqueue(dead, tenant="acme")
    assert "Check the name" in cli("tenant", "pause", dead, "acne").stderr
    assert not cli("tenant", "pause", dead, "acme").stderr
