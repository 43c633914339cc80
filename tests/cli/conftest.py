import json
import os
from unittest.mock import patch

import pytest
from click.testing import CliRunner

from shardq._cli import consent
from shardq_cli.main import main
from tests.support.cluster import free_address


class Cli:
    """Runs commands in this process. Any exception but an exit fails the test."""

    def __init__(self, target):
        unset = dict.fromkeys(name for name in os.environ if name.startswith("SHARDQ_"))
        self.env = unset | {"SHARDQ_TARGET": target}

    def __call__(self, *arguments, status=0, input=None, env=None):
        result = CliRunner().invoke(
            main,
            list(map(str, arguments)),
            input=input,
            env=self.env | (env or {}),
            catch_exceptions=False,
            prog_name="shardq",
            # Without this, click strips escape codes and would hide those that get through.
            color=True,
        )
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def declined(self, *arguments):
        """What the command asks on a terminal, where the answer is no."""
        with patch.object(consent, "has_terminal", lambda: True):
            return self(*arguments, status=1, input="n\n").stderr

    def table(self, *arguments, **options):
        """The lines of the output, split at their gaps."""
        lines = self(*arguments, **options).stdout.splitlines()
        return [[cell.strip() for cell in line.split("  ") if cell.strip()] for line in lines]

    @property
    def process_env(self):
        return {name: value for name, value in (os.environ | self.env).items() if value is not None}


@pytest.fixture
def cli(cluster):
    return Cli(cluster.target)


@pytest.fixture
def offline():
    """Aimed at a port on which nothing listens."""
    return Cli(free_address())
