"""Runs the examples of the README and of the pages on queues and chains."""

import os
import re
import subprocess
import sys

import pytest

from shardq.v1.admin_service_pb2 import Queue
from tests.cli.test_manual import run_examples
from tests.support.cluster import Cluster
from tests.support.paths import ROOT


@pytest.fixture(scope="module")
def target(postgres, tmp_path_factory):
    # A cluster of its own, because other pages' examples use the same queue names.
    cluster = Cluster(tmp_path_factory.mktemp("manual"), postgres.dsn, shards=1)
    try:
        yield cluster.start().target
    finally:
        cluster.close()


def python(target, *arguments):
    env = {**os.environ, "SHARDQ_TARGET": target}
    ran = subprocess.run(
        [sys.executable, *arguments], env=env, capture_output=True, text=True, timeout=100
    )
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def programs(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_readme_delivers_a_delayed_task_each_time_it_is_run(target):
    [program] = programs("README.md")
    for _ in range(2):
        assert python(target, "-c", program) == "Reminding about invoice 81\n"


def test_the_chain_examples_hold(target):
    assert [python(target, "-c", program) for program in programs("docs/chains.md")] == ["", ""]


def test_the_queue_examples_print_what_is_shown(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(ROOT / "docs/queues.md", target)


def test_every_queue_setting_is_explained():
    page = (ROOT / "docs/queues.md").read_text("utf-8")
    assert {name for name in Queue.DESCRIPTOR.fields_by_name if f"`{name}`" not in page} == {"name"}


def test_the_outage_example_runs(target):
    printed = python(target, ROOT / "examples/outage/outage.py", "--old", "1000")
    assert re.fullmatch(r"1000 old orders drained .*\n\d+ new orders waited .*\n", printed)
