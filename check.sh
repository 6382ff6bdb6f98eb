#!/usr/bin/env bash
# Installs every extra, builds the manual into site/, and runs the linters, the type checker and the tests.
# Arguments go to pytest.
# `-m slow` runs the longest tests, which are otherwise left out, and `-m ""` runs all.
set -euo pipefail
cd "$(dirname "$0")"
source scripts/environment.sh "[dev]"
ruff check .
ruff format --check .
lint-imports
sphinx-build --quiet --fail-on-warning --fresh-env docs site  # a broken link is a warning
mypy &  # it uses one core, so the tests need not wait for it
types=$!
pytest -n 2 --dist worksteal -q -m "not slow" "$@"
wait "$types"
