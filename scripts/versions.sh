#!/bin/bash
# Usage: versions.sh lowest|newest PYTHON PYTEST_ARGUMENT...
# Runs tests with the lowest or the newest dependencies that have wheels for that Python.
# GROUP names one more dependency group to install.
set -euo pipefail
cd "$(dirname "$0")/.."
which=$1 python=$2
shift 2

environment=.venv/versions/$which-$("$python" -c 'import sys; print(sys.implementation.cache_tag)')
install=(.venv/bin/uv pip install --quiet --python "$environment/bin/python" --only-binary :all:)
resolution=(--resolution highest)
[ "$which" = newest ] || resolution=(--resolution lowest-direct)

.venv/bin/uv venv --quiet --clear --python "$python" "$environment"
"${install[@]}" "${resolution[@]}" --requirement pyproject.toml
.venv/bin/uv pip freeze --quiet --python "$environment/bin/python" >"$environment/chosen.txt"
# The tools must fit in with what was chosen.
"${install[@]}" --constraint "$environment/chosen.txt" --group test --group "${GROUP:-test}"
.venv/bin/uv pip install --quiet --python "$environment/bin/python" --no-deps --editable .

echo "== The $which on $("$python" --version):" $(grep -E '^(grpcio|protobuf|pydantic)=' "$environment/chosen.txt")
# A Postgres that need.sh has installed is in .venv, where another environment does not look.
PATH=$PWD/$environment/bin:$PATH:$PWD/.venv/postgres/bin exec "$environment/bin/pytest" "$@"
