"""The test kit, and through it the code in docs/python.md and docs/testing.md."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.sdk.conftest import APPS, EXAMPLES
from tests.support.paths import ROOT

pytestmark = pytest.mark.postgres


def blocks_of(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.timeout(300)
@pytest.mark.slow
def test_a_users_project_passes_its_tests(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    shutil.copy(APPS / "kit_cases.py", tmp_path)
    (tmp_path / "python_page.py").write_text("\n".join(blocks_of("python.md")))
    (tmp_path / "workers_page.py").write_text("\n".join(blocks_of("workers.md")))
    (tmp_path / "workflows_page.py").write_text("\n".join(blocks_of("workflows.md")))
    (tmp_path / "chains_page.py").write_text(blocks_of("chains.md")[-1])
    for block in blocks_of("python.md") + blocks_of("testing.md"):
        if named := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / named[1]).write_text(block)
    files = ["test_shop.py", "kit_cases.py"]
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'tmp'}", *files]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
    assert ran.returncode == 0 and "16 passed" in ran.stdout, ran.stdout + ran.stderr
