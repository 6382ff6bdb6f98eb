#!/usr/bin/env bash
# Sets up .venv if it is needed, then runs the linters, the type checker and the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"
[ -x .venv/bin/python ] || python3 -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"
wanted=$(cat pyproject.toml constraints.txt | cksum)
if [ "$(cat .venv/installed 2>/dev/null)" != "$wanted" ]; then
    pip install --quiet -c constraints.txt -e ".[dev]"
    echo "$wanted" > .venv/installed
fi
ruff check .
ruff format --check .
lint-imports
mypy
pytest -n 2 -q "$@"
