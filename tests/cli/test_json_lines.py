import json
import subprocess
from datetime import timedelta

import pytest

from tests.support.cluster import shardq
from tests.support.waiting import eventually

LINES = ['{"key": "a", "payload": {"to": "Zoë\u2028山田"}}', '{"key": 81, "payload": 1.10}']
STORED = {"a": '{"to": "Zoë\u2028山田"}'.encode(), "81": b"1.10"}


def stored(api, queue):
    return {task.key: task.payload for task in api.list_tasks(queue=queue, include_payloads=True)}


@pytest.mark.parametrize(
    "layout",
    [
        "{}\n{}\n",
        "{}\n{}",
        "{}\r\n{}\r\n",
        "{}\r{}\r",
        "\ufeff{}\n\ufeff{}",
        "\n {}\t\n \n\n{}\n\n",
    ],
    ids=["clean", "no last newline", "Windows", "old Mac", "joined with marks", "blanks"],
)
def test_a_file_as_people_save_it_gives_the_same_tasks(cli, api, queue, tmp_path, layout):
    path = tmp_path / "tasks.jsonl"
    path.write_bytes(layout.format(*LINES).encode())
    assert cli("enqueue", queue, "--file", path).stdout == "2 created.\n"
    assert stored(api, queue) == STORED


def test_lines_override_the_options(cli, api, queue):
    lines = [
        {"key": "plain", "group": None},
        {"key": "own", "queue": queue + "2", "due_time": "2999-01-01T00:00Z", "priority": 0}
        | {"headers": {"b": "2"}, "payload_base64": "/wA=", "max_attempts": "2", "group": "g"},
        {"key": "plain", "delay": 90, "on_conflict": "replace"},
    ]
    counts = cli.json(
        *("enqueue", queue, "--file", "-", "--delay", "1h", "--priority", "5", "--header", "a=1"),
        input="\n".join(map(json.dumps, lines)),
    )
    assert counts == {"created": 2, "duplicate": 0, "replaced": 1, "rejected": 0}
    plain, own = api.get(queue, "plain"), api.get(queue + "2", "own", group="g")
    assert (plain.priority, plain.due_time - plain.create_time) == (5, timedelta(seconds=90))
    assert (own.priority, own.payload, own.max_attempts) == (0, b"\xff\0", 2)
    assert (own.due_time.ToDatetime().year, dict(own.headers)) == (2999, {"a": "1", "b": "2"})


def test_each_line_may_be_a_payload(cli, api, queue):
    lines = '{"id": 7, "sum": 12.50}\n{"sum": 1}\n'
    arguments = ("enqueue", queue, "--file", "-", "--payloads", "--key-field", "id")
    assert "line 2: there is no 'id'" in cli(*arguments, input=lines, status=1).stderr
    assert stored(api, queue) == {"7": b'{"id": 7, "sum": 12.50}'}


BAD_LINES = {
    b'{"key": "a",}': "not JSON",
    b'{"payload": NaN}': "NaN",
    b"[1]": "not a JSON object",
    b'{"invoice": 81}': "--payloads",
    b'{"dueTime": "now"}': "Did you mean 'due_time'",
    b'{"key": "a", "key": "b"}': "twice",
    b'{"key": 1.5}': "key: 1.5 is not a string",
    b'{"key": ""}': "key is empty",
    b'{"key": "\\ud83d"}': "surrogate",
    b'{"key": "\\u0000"}': "NUL",
    b'{"key": "Zo\xeb"}': "not UTF-8",
    b'{"queue": "no spaces"}': "queue is 'no spaces'",
    b'{"priority": 10}': "-9 to 9",
    b'{"priority": true}': "whole number",
    b'{"max_attempts": 1e999}': "whole number",
    b'{"delay": "soon"}': "delay: 'soon' is not a duration",
    b'{"due_time": "2027-01-01 09:00"}': "no time zone",
    b'{"delay": 1, "due_time": "now"}': "not both",
    b'{"headers": {"a": []}}': "headers: [] is not a string",
    b'{"payload_base64": "?"}': "not base64",
    b'{"on_conflict": "merge"}': "keep, ensure",
    b"[" * 100_000: "nested too deeply",
    b'{"payload": "%s"}' % (b"x" * (1 << 20)): "1 MiB",
    b"x" * (49 << 20): "longer than 48 MiB",
}


def test_bad_lines_are_named_by_number_and_the_good_ones_go_in(cli, api, queue):
    lines = b"\r\n".join([b'{"key": "first"}', b"", *BAD_LINES, b'{"key": "last"}'])
    result = cli("enqueue", queue, "--file", "-", input=lines, status=1)
    *named, _ = result.stderr.splitlines()
    for number, (message, cause) in enumerate(zip(named, BAD_LINES.values(), strict=True), 3):
        assert message.startswith(f"line {number}: ") and cause in message
    assert result.stdout == f"2 created, {len(BAD_LINES)} rejected.\n"
    assert stored(api, queue).keys() == {"first", "last"}


def test_a_dry_run_needs_no_cluster(offline):
    lines = '{"key": "a"}\n{"priority": 99}\n'
    result = offline("enqueue", "q", "--file", "-", "--dry-run", input=lines, status=1)
    assert result.stdout == "1 valid, 1 rejected.\n" and "line 2: priority" in result.stderr


def test_utf_16_is_refused_once_with_the_cause(offline):
    data = "\n".join(LINES).encode("utf-16")
    [message] = offline("enqueue", "q", "--file", "-", input=data, status=1).stderr.splitlines()
    assert "save it as UTF-8" in message


def test_more_lines_than_a_request_holds(cli, api, queue):
    result = cli("enqueue", queue, "--file", "-", "--payloads", input="1\n" * 10_050)
    assert result.stdout == "10,050 created.\n"
    assert api.stats(queue).pending == 10_050


def test_lines_of_a_slow_pipe_go_in_as_they_come(cli, api, queue):
    command = shardq("enqueue", queue, "--file", "-")
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=cli.process_env, bufsize=0) as load:
        # The second line arrives in two parts, cut inside a character.
        load.stdin.write(b'{"key": "a"}\n{"key": "\xc3')
        eventually(lambda: "a" in stored(api, queue))
        load.stdin.write(b'\xab"}')
    assert load.returncode == 0 and stored(api, queue).keys() == {"a", "ë"}


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (json.dumps([{"key": "a"}, {"key": "b"}], indent=2), []),
        ('[\n{"key": "a"},\n{"key": "b"}\n]\n', ["--payloads"]),
        (json.dumps([{"key": "a"}, {"key": "b"}]), []),
    ],
    ids=["of tasks", "of payloads", "on one line"],
)
def test_an_indented_array_is_refused_whole(offline, data, options):
    refused = offline("enqueue", "q", "--file", "-", *options, input=data, status=1)
    [message] = refused.stderr.splitlines()
    assert "jq -c '.[]'" in message


def test_a_full_queue_leaves_no_line_unaccounted_for(cli, api, queue):
    api.configure(queue, max_pending=2)
    lines = "".join(f'{{"key": {number}}}\n' for number in range(1, 6))
    result = cli("enqueue", queue, "--file", "-", input=lines, status=1)
    refused = {line.split()[1].rstrip(":") for line in result.stderr.splitlines()[:-1]}
    assert "max_pending" in result.stderr
    assert refused == set("12345") - stored(api, queue).keys()
