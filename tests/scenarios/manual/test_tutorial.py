"""Follows docs/tutorial.md, and tries each of its recipes."""

import doctest
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from shardq_cli.local.child import Child
from tests.router.http.examples import blocks
from tests.scenarios.manual.test_pages import programs

RECIPE_CASES = Path(__file__).with_name("recipe_cases.py")
PROGRAMS = programs("docs/tutorial.md")
FILE_NAME = re.compile(r"# (\w+\.py)\n")


def environment(**variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {**os.environ, "PATH": path, **variables}


def run(command, folder, env):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(shlex.split(command), cwd=folder, env=env, timeout=200, **output)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_tutorials_commands_print_what_it_shows(make_cluster, tmp_path):
    env = environment(SHARDQ_TARGET=make_cluster(shards=1).target)
    for program in PROGRAMS:
        if named := FILE_NAME.match(program):
            (tmp_path / named[1]).write_text(program)
    _, start_worker = blocks("tutorial.md", "sh")
    _, *examples = re.split(r"^\$ ", "".join(blocks("tutorial.md", "console")), flags=re.MULTILINE)
    assert examples
    worker = Child(shlex.split(start_worker), tmp_path / "worker.log", cwd=tmp_path, env=env)
    try:
        for example in examples:
            command, _, shown = example.partition("\n")
            ran = run(command, tmp_path, env)
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(shown, ran.stdout, flags), ran
            assert ran.returncode == int("\nError: " in shown), ran
    finally:
        worker.stop(signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_recipes_do_what_they_say(tmp_path):
    recipes = [program for program in PROGRAMS if not FILE_NAME.match(program)]
    administration = programs("docs/python.md")[-1]
    source = "\n".join([*recipes, "client = worker.client", administration])
    (tmp_path / "recipes.py").write_text(source)
    (tmp_path / "test_recipes.py").write_text(RECIPE_CASES.read_text())
    command = f"pytest -q -p shardq.testing --basetemp={tmp_path / 'tmp'} test_recipes.py"
    ran = run(command, tmp_path, environment())
    assert ran.returncode == 0, ran.stdout
