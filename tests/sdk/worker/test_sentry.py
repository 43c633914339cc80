"""Sentry's own SDK, with no code but its `init`."""

import json
import os
import subprocess
import sys

import pytest

from tests.sdk.conftest import APPS

# By key: the queue, the exception, and a function in its traceback.
DEATHS = {
    "exception": ("plain", "ZeroDivisionError", "plain"),
    "django": ("plain", "OSError", "plain"),
    "shared1": ("plain", "ConnectionError", "plain"),
    "shared2": ("plain", "ConnectionError", "plain"),
    "arguments": ("plain", "DecodeError", "decode_arguments"),
    "result": ("plain", "InvalidArgument", None),
    "timeout": ("slow", "TimeoutError", "slow"),
    "child": ("child", "KeyError", "child"),
    "crash": ("child", "ChildProcessError", None),
    "batch1": ("batch", "LookupError", "batch"),
    "batch2": ("batch", "LookupError", "batch"),
    "workflow": ("flow", "StepFailed", "order"),
}


@pytest.mark.slow
@pytest.mark.parametrize("logs_are_events", [False, True])
def test_each_death_is_one_event_unless_it_is_deliberate(cluster, queue, logs_are_events):
    command = [sys.executable, APPS / "reported.py", queue, str(logs_are_events)]
    env = {**os.environ, "SHARDQ_TARGET": cluster.target}
    events = json.loads(subprocess.check_output(command, env=env, timeout=100))
    assert sorted(event["tags"]["shardq.key"] for event in events) == sorted(DEATHS)
    for event in events:
        tags, raised = event["tags"], event["exception"]["values"][-1]
        name, kind, function = DEATHS[key := tags.pop("shardq.key")]
        assert (tags.pop("shardq.queue"), raised["type"]) == (f"{queue}.{name}", kind)
        functions = [frame["function"] for frame in raised["stacktrace"]["frames"]]
        assert function in functions if function else functions
        # What its own call told Sentry, and no other's.
        assert tags == ({key: "set"} if name == "plain" and key != "arguments" else {})
