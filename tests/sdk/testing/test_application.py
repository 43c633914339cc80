"""The kit in a web application, and through it the code in docs/applications.md."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.sdk.conftest import APPS
from tests.sdk.testing.test_kit import blocks_of
from tests.support.paths import ROOT

pytestmark = pytest.mark.postgres


@pytest.mark.slow
def test_an_applications_project_passes_its_tests(tmp_path):
    shutil.copy(APPS / "application_cases.py", tmp_path)
    for block in blocks_of("applications.md") + blocks_of("testing.md")[:1]:
        (tmp_path / re.match(r"# (\w+\.py)\n", block)[1]).write_text(block)
    # Twice, since its module and its engine outlast a test.
    files = ["--keep-duplicates", "test_store.py", "test_store.py", "application_cases.py"]
    assert "8 passed" in run_pytest(tmp_path, *files)


@pytest.mark.slow
def test_the_example_shop_passes_its_tests(tmp_path):
    shutil.copytree(ROOT / "examples/fastapi_shop", tmp_path, dirs_exist_ok=True)
    assert "8 passed" in run_pytest(tmp_path)


def run_pytest(folder, *files):
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={folder / 'tmp'}", *files]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=110)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout
