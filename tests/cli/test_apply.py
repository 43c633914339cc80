"""`shardq apply`, and the client's methods beneath it."""

import tomllib

import pytest

import shardq
from shardq.protocol.settings import settings_of
from shardq_cluster.config.placement import wanted_owners
from shardq_cluster.format.identity import slot_for
from tests.cli.conftest import Cli
from tests.cli.test_bulk import kill_all
from tests.support.stubs import fails_with, seconds
from tests.support.waiting import eventually

EVERYTHING = r"""
[queues."Q.send"]
max_attempts = 0
min_backoff = "2h"
max_backoff = "3 hours"
lease = 90
retention = "7d"
dead_retention = "30d"
on_dead = "Q.alerts"
hold_group_on_dead = false
demote_after_attempts = 0
demote_after_lateness = "250ms"
demoted_share = 0.25
rate_limit = 0.5
burst = 2
max_leased = 3
max_pending = 5_000_000_000
max_payload = "2MiB"
topics = ["Q.*"]
idle_expiry = "1w"
paused = false
breaker = { failure_ratio = 0.9, min_attempts = 5, window = "2m", open_for = "1m", ramp = "5m" }
[queues."Q.send".per_tenant]
weight = 2
rate_limit = 5
burst = 1
max_leased = 2
paused = false
breaker = { failure_ratio = 0.8, min_attempts = 4, window = "3m", open_for = "4m", ramp = "6m" }
[queues."Q.send".tenants."a \"b\"\u001b\u202e\U000E0001.山"]
weight = 3
rate_limit = "off"
breaker = {}

[schedules.Q-nightly]
queue = "Q.reports"
cron = "30 2 1 1 *"
time_zone = "Europe/Berlin"
misfire = "ALL"
overlap = "skip"
payload = { kind = "it's", since = 2027-01-01 }
headers = { "request id" = "7" }
group = "g"
tenant = "acme"
priority = -1
max_attempts = 0
delay = "5m"
on_conflict = "replace"
[schedules.Q-bytes]
queue = "Q.reports"
every = "300d"
payload_base64 = "/wA="
"""


@pytest.fixture
def apply(cli, queue, tmp_path):
    """In the file, Q stands for the test's own prefix."""

    def run(text, *options, **expected):
        (path := tmp_path / "shardq.toml").write_text(text.replace("Q", queue), encoding="utf-8")
        return cli("apply", path, *options, **expected)

    return run


def settings(api, name):
    return api.call("GetQueue", name=name).queue


def overrides(api, name, tenant):
    return api.call("ListTenants", queue=name, tenant=tenant).tenants[0].overrides


def own_part(cli, queue):
    tables = cli("apply", "--print").stdout.split("\n\n")
    return "\n\n".join(table for table in tables if queue in table.partition("\n")[0]) + "\n"


def test_the_sample_has_every_setting():
    def paths(table, prefix=""):
        for key, value in table.items():
            yield from paths(value, f"{prefix}{key}.") if type(value) is dict else [prefix + key]

    sample = tomllib.loads(EVERYTHING)["queues"]["Q.send"]
    assert {path for path, _ in settings_of()} <= set(paths(sample))


def test_a_file_is_applied_once_and_its_print_gives_the_same(apply, cli, api, queue):
    assert "+ rate_limit = 0.5" in apply(EVERYTHING, "--dry-run", status=1).stdout
    assert own_part(cli, queue) == "\n"
    apply(EVERYTHING)
    stored = settings(api, f"{queue}.send")
    assert (stored.lease.seconds, stored.max_payload, stored.max_attempts) == (90, 2 << 20, 0)
    assert (stored.breaker.ramp.seconds, stored.per_tenant.breaker.min_attempts) == (300, 4)
    nightly = api.call("GetSchedule", name=f"{queue}-nightly").schedule
    assert nightly.task.payload == b"""{"kind":"it's","since":"2027-01-01"}"""
    printed = own_part(cli, queue)
    assert printed.replace("\n", "").isprintable()
    for text in (EVERYTHING, printed):
        assert apply(text, "--dry-run").stdout == apply(text).stdout == "No difference.\n"

    apply('[queues."Q.send"]', "--prune", f"{queue}*")
    assert own_part(cli, queue) == "\n"
    apply(printed)
    assert apply(EVERYTHING, "--dry-run").stdout == "No difference.\n"
    apply("", "--prune", f"{queue}-*")


def test_what_is_left_out_returns_to_its_default_but_pauses_stay(apply, api, queue):
    api.configure(queue, paused=True, burst=5, breaker={}, per_tenant={"weight": 2, "paused": True})
    for tenant in ("acme", "globex"):
        api.call("UpdateTenant", queue=queue, tenant=tenant, limits={"weight": 3, "paused": True})
    schedule = '[schedules.Q]\nqueue = "Q"\nevery = "{}d"\n'
    apply(schedule.format(100))
    api.call("PauseSchedule", name=queue)
    apply("[queues.Q.tenants.acme]\nburst = 1\n" + schedule.format(200))
    stored = settings(api, queue)
    assert (stored.paused, stored.per_tenant.paused) == (True, True)
    assert not (stored.burst or stored.HasField("breaker") or stored.per_tenant.weight)
    acme, globex = (overrides(api, queue, tenant) for tenant in ("acme", "globex"))
    assert (acme.burst, acme.weight, acme.paused, globex.weight, globex.paused) == (1, 0, 1, 0, 1)
    assert api.call("GetSchedule", name=queue).schedule.paused

    apply("[queues.Q]\npaused = false\n" + schedule.format(200) + "paused = false")
    assert not settings(api, queue).paused
    assert not api.call("DeleteSchedule", name=queue).schedule.paused


def test_a_queue_can_keep_the_overrides_that_its_application_sets(apply, api, queue):
    api.call("UpdateTenant", queue=queue, tenant="acme", limits={"weight": 3})
    assert apply('[queues.Q]\nother_tenants = "keep"').stdout == "No difference.\n"


def test_a_limit_that_was_switched_off_is_no_difference(apply, api, queue):
    api.configure(queue, rate_limit=0, paused=False, on_dead="", per_tenant={"max_leased": 0})
    apply('[queues.Q]\nidle_expiry = "off"\ndead_retention = "OFF"\nmax_pending = 0', "--dry-run")


def test_pruning_resets_only_what_matches_and_erases_no_task(apply, api, queue):
    for name in ("listed", "old", "other"):
        api.configure(f"{queue}.{name}", burst=1)
    api.configure(f"{queue}.own", idle_expiry=seconds(3600))
    api.enqueue(f"{queue}.old", "k")
    apply('[schedules."Q.old"]\nqueue = "Q"\ncron = "@yearly"')
    file, patterns = '[queues."Q.listed"]\nburst = 1', (f"{queue}.[lo][il]*", f"{queue}.own")
    apply(file, "--dry-run")
    apply(file, *(part for pattern in patterns for part in ("--prune", pattern)))
    bursts = [settings(api, f"{queue}.{name}").burst for name in ("listed", "old", "other")]
    assert bursts == [1, 0, 1] and settings(api, f"{queue}.own").idle_expiry.seconds
    assert api.stats(f"{queue}.old").pending == 1
    with fails_with("NOT_FOUND"):
        api.call("GetSchedule", name=f"{queue}.old")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("[queues.z]\nrate-limit = 5", "queues.z.rate-limit: there is no such setting; did you"),
        ("[queues.z.send]\nburst = 1", 'needs quotes, as in "z.send"'),
        ("[queue.z]\nburst = 1", "did you mean queues?"),
        ("[[queues.z]]\nburst = 1", "single brackets"),
        ("[queues.z]\nburst = 1\nburst = 2\n", "line 5"),
        ("[queues.z]\nburst = true", "whole number"),
        ("[queues.z]\nburst = 4294967296", "too large"),
        ('[queues.z]\nrate_limit = "50"', "without quotes"),
        ('[queues.z]\ntopics = "a.*"', '["a", "b"]'),
        ("[queues.z]\ndead_retention = 30", "needs a unit"),
        ("[queues.z]\nbreaker.failure_ratio = 0", "above 0"),
        ('[queues.z]\nlease = "2d"', "queues.z: lease is"),
        ('[queues."z z"]\nburst = 1', "A-Z"),
        ("[queues.z.tenants.t]\nweight = 0", "queues.z.tenants.t: limits.weight"),
        ('[schedules.z]\nqueue = "z"', "either cron or every"),
        ('[schedules.z]\nqueue = "z"\ncron = "*/90 * * * *"', "every"),
        ('[schedules.z]\nqueue = "z"\nevery = 60\npayload = "{a: 1}"', "begins as JSON"),
    ],
)
def test_a_mistake_anywhere_changes_nothing(apply, api, queue, mistake, words):
    assert words in apply(f"[queues.Q]\nburst = 1\n{mistake}", status=2).stderr
    with fails_with("NOT_FOUND"):
        settings(api, queue)


def test_a_schedule_is_held_to_the_max_payload_of_the_same_file(apply, api, queue):
    schedule = '[schedules.Q]\nqueue = "Q"\nevery = "9w"\npayload = "12345"\n'
    file = schedule + "[queues.Q]\nmax_payload = {}"
    assert "over the max_payload" in apply(file.format(4), status=2).stderr
    with fails_with("NOT_FOUND"):
        settings(api, queue)
    api.configure(queue, max_payload=4)
    apply(file.format(5))
    assert api.call("DeleteSchedule", name=queue).schedule.task.payload == b"12345"


def test_all_mistakes_are_named_at_once(apply):
    said = apply('[queues.Q]\nbrust = 1\nlease = "soon"', status=2).stderr
    assert "did you mean burst?" in said and "not a duration" in said


def test_a_file_from_windows_is_read(apply, api, queue):
    apply("\ufeff[queues.Q]\r\nburst = 1\r\n")
    assert settings(api, queue).burst == 1


def test_a_setting_that_would_erase_says_how_many_and_needs_a_yes(apply, api, queue):
    kill_all(api, queue, 3, "no")
    file, count = '[queues.Q]\nburst = 1\ndead_retention = "0s"', "erases 3 dead tasks"
    assert count in apply(file, "--dry-run", status=1).stdout
    assert count in (said := apply(file, status=2).stderr) and "add --yes" in said
    assert not settings(api, queue).burst
    assert count in apply(file, "--yes").stderr
    eventually(lambda: not api.stats(queue).dead)


def test_a_retention_that_pruning_shortens_is_counted_too(apply, api, queue):
    api.configure(queue, retention=seconds(86_400))
    api.cancel(queue, api.fill(queue, 1)[0])
    assert "erases 1 done or cancelled task" in apply("", "--prune", queue, status=2).stderr


def test_the_client_erases_only_if_it_may(cluster, api, queue, tmp_path):
    api.fill(queue, 2)
    (path := tmp_path / "shardq.toml").write_text(f'[queues.{queue}]\nidle_expiry = "1d"')
    with shardq.Client(cluster.target) as client:
        [erasure] = client.count_erasures(queue, idle_expiry=86_400)
        plan = client.plan_settings(path)
        assert (erasure.tasks, plan.erasures) == (2, [erasure])
        for refused in (
            lambda: client.apply_settings(plan),
            lambda: client.update_queue(queue, idle_expiry=86_400, max_erased=1),
        ):
            with pytest.raises(shardq.FailedPrecondition) as raised:
                refused()
            assert raised.value.reason == shardq.Reason.WOULD_ERASE
        client.apply_settings(plan, may_erase=True)
    assert settings(api, queue).idle_expiry.seconds == 86_400


@pytest.mark.slow
def test_with_a_shard_down_no_count_or_comparison_passes_for_whole(make_cluster, tmp_path):
    cluster = make_cluster()
    cli, name = Cli(cluster.target), "orders"
    cluster.api.configure(name, burst=1)
    home = wanted_owners({"a": 1, "b": 1})[slot_for(name)]
    cluster.leader("b" if home == "a" else "a").kill()
    said = cli("queue", "set", name, "--dead-retention", "1d", status=2).stderr
    assert "There may be more" in said
    with fails_with("UNAVAILABLE", "Nothing was changed"):
        cluster.api.call("UpdateQueue", queue={"name": name, "retention": {}}, max_erased=9)
    (path := tmp_path / "shardq.toml").write_text(f"[queues.{name}]\nburst = 2")
    for arguments in ([path], [path, "--dry-run"], ["--print"]):
        assert cli("apply", *arguments, status=4).stdout == ""
    assert settings(cluster.api, name).burst == 1
