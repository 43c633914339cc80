"""Generate the Python stubs from protos/, or with --check fail if the committed ones differ."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE_ROOTS = {"shardq": ROOT / "src/sdk", "shardq_cluster": ROOT / "src/cluster"}
# The generator makes its output refuse any protobuf or grpcio older than itself, though older ones
# run it. Our floors are in the pyproject.toml files, and `make test-versions` tests them.
VERSION_CHECKS = re.compile(
    r"^from google.protobuf import runtime_version .*?\n"
    r"|^_runtime_version.ValidateProtobufRuntimeVersion\(.*?^\)\n"
    r"|^GRPC_GENERATED_VERSION = .*?^    \)\n",
    re.MULTILINE | re.DOTALL,
)


def generate() -> dict[Path, str]:
    protos = sorted((ROOT / "protos").rglob("*.proto"))
    services = [proto for proto in protos if "\nservice " in proto.read_text("utf-8")]
    # protoc finds the mypy plugins on PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as out:
        for flags, files in [
            ([f"--python_out={out}", f"--mypy_out=quiet:{out}"], protos),
            ([f"--grpc_python_out={out}", f"--mypy_grpc_out=quiet:{out}"], services),
        ]:
            command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'protos'}"]
            subprocess.run([*command, *flags, *files], check=True, env={**os.environ, "PATH": path})
        made = {file.relative_to(out): file.read_text("utf-8") for file in Path(out).rglob("*.py*")}
    return {
        SOURCE_ROOTS[name.parts[0]] / name: VERSION_CHECKS.sub("", text)
        for name, text in made.items()
    }


def main() -> None:
    wanted = generate()
    present = {file: file.read_text("utf-8") for file in ROOT.glob("src/*/*/v1/*_pb2*.py*")}
    stale = sorted(file for file in {*wanted, *present} if wanted.get(file) != present.get(file))
    if "--check" in sys.argv and stale:
        names = ", ".join(str(file.relative_to(ROOT)) for file in stale)
        sys.exit(f"Generated code is out of date ({names}); run `make generate`.")
    for file in stale:
        if file in wanted:
            file.write_text(wanted[file], "utf-8")
        else:
            file.unlink()


if __name__ == "__main__":
    main()
