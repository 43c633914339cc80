"""The TypeScript SDK, built from this checkout."""

import subprocess
from functools import cache

from tests.support.paths import ROOT

PACKAGE = ROOT / "src/typescript"


def npm(*arguments, cwd=PACKAGE):
    subprocess.run(["npm", "--silent", "--no-audit", *map(str, arguments)], cwd=cwd, check=True)


@cache
def built_package():
    """Its folder. The build generates the stubs from today's protos."""
    npm("install")
    npm("run", "build")
    return PACKAGE
