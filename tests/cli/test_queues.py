from datetime import timedelta

from shardq.v1.admin_service_pb2 import Queue
from shardq_cli.commands.queue import set_settings


def test_queues_are_listed_with_their_counts(cli, api, queue):
    api.fill(queue, 3)
    api.enqueue(queue, "later", delay=timedelta(days=1))
    api.pull_one(queue)
    heading, row = cli.table("queues", "--prefix", queue)
    assert heading[:4] == ["QUEUE", "PENDING", "DUE", "LEASED"]
    assert row[:4] == [queue, "3", "2", "1"]
    [listed] = cli.json("queues", "--prefix", queue)
    assert (listed["queue"]["name"], listed["stats"]["pending"]) == (queue, 3)


def test_an_empty_listing_is_no_error(cli, queue):
    assert cli.json("queues", "--prefix", queue) == []
    assert cli("queues", "--prefix", queue).stderr == "No queues.\n"


def test_every_setting_has_an_option_with_help():
    helped = {option.name for option in set_settings.params if getattr(option, "help", None)}
    for name in set(Queue.DESCRIPTOR.fields_by_name) - {"name"}:
        assert any(option.startswith(name) for option in helped), name


def test_settings_change_one_by_one_and_reset(cli, api, queue):
    cli("queue", "set", queue, "--max-attempts", "0", "--retention", "0s", "--hold-group-on-dead")
    cli("queue", "set", queue, "--lease", "1m30s", "--demoted-share", "0.25")
    stored = api.call("GetQueue", name=queue).queue
    assert (stored.max_attempts, stored.retention.seconds, stored.lease.seconds) == (0, 0, 90)
    assert (stored.hold_group_on_dead, stored.demoted_share) == (True, 0.25)
    assert ["lease", "1m30s"] in cli.table("queue", "show", queue)
    after = cli.json("queue", "set", queue, "--reset", "max-attempts", "--no-hold-group-on-dead")
    assert (after["max_attempts"], after["hold_group_on_dead"], after["lease"]) == (25, False, 90)


def test_one_field_of_the_breaker_changes_without_the_others(cli, queue):
    cli("queue", "set", queue, "--breaker-failure-ratio", "0.9")
    breaker = cli.json("queue", "set", queue, "--breaker-open-for", "2m")["breaker"]
    assert (breaker["failure_ratio"], breaker["open_for"]) == (0.9, 120)
    assert cli.json("queue", "set", queue, "--reset", "breaker")["breaker"] is None


def test_a_refused_setting_gives_the_rule(cli, queue):
    assert "24 h" in cli("queue", "set", queue, "--lease", "2d", status=1).stderr


def test_pause_and_resume(cli, api, queue):
    api.enqueue(queue, "k")
    cli("queue", "pause", queue)
    assert api.pull(queue) == []
    assert ["blocked by", "paused"] in cli.table("queue", "show", queue)
    cli("queue", "resume", queue)
    assert api.pull_one(queue).key == "k"


def test_pausing_a_mistyped_name_creates_nothing(cli, queue):
    cli("queue", "pause", queue, status=3)
    cli("queue", "show", queue, status=3)
