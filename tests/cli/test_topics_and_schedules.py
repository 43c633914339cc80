from tests.support.waiting import eventually


def test_publish_reaches_every_queue_that_wants_the_topic(cli, api, queue):
    queues = [queue + "1", queue + "2"]
    for name in queues:
        cli("queue", "set", name, "--topics", f"{queue}.*", "--topics", f"{queue}-other")
    assert cli.json("publish", f"{queue}.paid", "7", "--key", "a")["queues"] == queues
    lines = '{"key": "b"}\n{"queue": "q"}\n{"priority": 10}\n'
    loaded = cli("publish", f"{queue}-other", "--file", "-", input=lines, status=1)
    assert loaded.stdout == "1 published, 2 rejected.\n"
    for name in queues:
        assert (api.get(name, "a").payload, api.get(name, "b").topic) == (b"7", f"{queue}-other")


def test_a_topic_that_nobody_wants_fails_unless_allowed(cli, queue):
    assert queue in cli("publish", queue, status=1).stderr
    assert cli.json("publish", queue, "--allow-unrouted")["queues"] == []


def test_a_schedule_fires_its_task(cli, api, queue):
    cli("schedule", "put", queue, queue, "[1]", "--every", "100ms", "--priority", "2")
    task = api.pull_one(queue)
    assert (task.key.partition("@")[0], task.payload, task.priority) == (queue, b"[1]", 2)
    assert [queue, queue, "every 0.1s"] in [
        row[:3] for row in cli.table("schedules", "--limit", "0")
    ]
    cli("schedule", "delete", queue)
    cli("schedule", "show", queue, status=3)


def test_a_cron_schedule_shows_its_next_ticks(cli, queue):
    put = ("schedule", "put", queue, queue, "--cron")
    assert "cron" in cli(*put, "every day", status=1).stderr
    cli(*put, "30 2 1 1 *", "--time-zone", "Asia/Tokyo", "--misfire", "all", "--overlap", "allow")
    shown = cli.json("schedule", "show", queue)
    assert (shown["misfire"], shown["overlap"]) == ("all", "allow")
    assert shown["next_fire_times"][0].endswith("-12-31T17:30:00Z")
    assert cli("schedule", "show", queue).stdout.count("-12-31T17:30:00Z") == 5
    cli("schedule", "delete", queue)


def test_a_schedule_says_why_it_skips_and_can_be_paused_and_fired(cli, queue):
    def listed():
        [row] = [row for row in cli.table("schedules", "--limit", "0") if row[0] == queue]
        return " ".join(row)

    put = ("schedule", "put", queue, queue, "--every", "100ms")
    cli(*put)
    eventually(lambda: "is still pending" in listed())
    cli("schedule", "pause", queue)
    assert "stays paused" in cli(*put).stderr
    assert "paused" in listed()
    assert "is still pending" in cli("schedule", "fire", queue, status=1).stderr
    fire = ("schedule", "fire", queue, "--allow-overlap", "--request-id", "r")
    assert [cli(*fire).stdout.split()[0] for _ in range(2)] == ["Fired", "Already"]
    assert "fires next" in cli("schedule", "resume", queue).stdout
    cli("schedule", "delete", queue)
