"""What needs a real process: terminals, pipes and signals."""

import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

from tests.support.cluster import run_shardq, shardq
from tests.support.waiting import eventually

HOSTILE = "\x1b[2J\x1b]0;x\x07\x9b\r\u202e[/bold][red]:smile:"
INERT = r"\x1b[2J\x1b]0;x\x07\x9b\r\u202e[/bold][red]:smile:"


def heed_ctrl_c():
    """A test run that was started in the background passes on an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def on_a_terminal(cli, *arguments, interrupt_at=None):
    screen, terminal = pty.openpty()
    env = cli.process_env | {"TERM": "xterm"}
    with subprocess.Popen(
        shardq(*arguments), stdout=terminal, stderr=terminal, env=env, preexec_fn=heed_ctrl_c
    ) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
                if interrupt_at and interrupt_at in shown:
                    process.send_signal(signal.SIGINT)
                    interrupt_at = None
    os.close(screen)
    return shown.decode()


def test_users_text_is_inert_everywhere(cli, api, queue):
    shown = [cli("enqueue", queue, HOSTILE, "--key", HOSTILE, "--header", f"{HOSTILE}={HOSTILE}")]
    api.settle(api.pull_one(queue), "fail", error=HOSTILE, permanent=True)
    shown += [
        cli("get", queue, HOSTILE),
        cli("tasks", queue, "--payloads"),
        cli("await", queue, HOSTILE, status=1),
        cli("reschedule", queue, HOSTILE),
        cli("get", queue, "k", HOSTILE, status=2),
    ]
    for result in shown:
        assert INERT in result.output
        assert result.output_bytes.decode().replace("\n", "").isprintable()
    as_json = cli("get", queue, HOSTILE, "--json").stdout
    assert as_json.isascii() and as_json.strip().isprintable()


def test_a_result_is_inert_on_a_terminal(cli, api, queue):
    api.enqueue(queue, "k")
    api.settle(api.pull_one(queue), result=HOSTILE.encode())
    assert on_a_terminal(cli, "call", queue, "--key", "k") == INERT + "\r\n"


def test_a_terminal_gets_a_progress_bar_with_bad_lines_above_it(cli, queue, tmp_path):
    path = tmp_path / "tasks.jsonl"
    path.write_text('{"key": "a"}\n' + HOSTILE.replace("\r", "").join(['{"key": ["', '"]}\n[/b]']))
    shown = on_a_terminal(cli, "enqueue", queue, "--file", path)
    assert "100%" in shown and "line 2: not JSON" in shown and "1 created, 2 rejected." in shown


def test_wide_characters_keep_columns_aligned(cli, api, queue):
    api.enqueue(queue, "山田")
    api.enqueue(queue, "abcd")
    rows = cli("tasks", queue).stdout
    assert "山田  pending" in rows and "abcd  pending" in rows


def test_a_narrow_encoding_gets_escapes(cli, api, queue):
    api.enqueue(queue, "山田")
    listed = run_shardq("tasks", queue, env=cli.process_env | {"PYTHONIOENCODING": "cp1252"})
    assert (listed.returncode, listed.stderr) == (0, "") and r"\u5c71\u7530" in listed.stdout


def test_a_closed_pipe_ends_it_quietly(cli):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        command = shardq("cluster")
        ended = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, env=cli.process_env)
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_ctrl_c_ends_a_wait_quietly(cli, api, queue):
    with subprocess.Popen(
        shardq("call", queue, "--timeout", "1h"),
        stderr=subprocess.PIPE,
        env=cli.process_env,
        preexec_fn=heed_ctrl_c,
    ) as call:
        eventually(lambda: api.list_tasks(queue=queue))
        call.send_signal(signal.SIGINT)
        assert (call.stderr.read().strip(), call.wait()) == (b"", 130)


def test_piped_input_that_is_not_read_gets_a_warning(cli, queue):
    ended = run_shardq("enqueue", queue, input='{"invoice": 81}', env=cli.process_env)
    assert ended.returncode == 0 and "--payload-file -" in ended.stderr


def test_ctrl_c_leaves_an_operation_running_and_says_how_to_stop_it(cli, api, queue):
    api.fill(queue, 500)
    shown = on_a_terminal(
        cli, "bulk", "cancel", queue, "--rate=1", "--yes", interrupt_at=b"matched"
    )
    [id] = re.findall(r"`shardq operation stop (\S+)`", shown)
    assert "Traceback" not in shown
    assert cli.json("operation", "show", id)["state"] == "running"
    cli("operation", "stop", id)
