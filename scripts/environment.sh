# Sourced from the project's root: makes .venv, installs the project if it has changed, and puts it on the PATH.
[ -x .venv/bin/python ] || python3 -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"
wanted=$(cat pyproject.toml constraints.txt | cksum)
if [ "$(cat .venv/installed 2>/dev/null)" != "$wanted" ]; then
    echo "Installing into .venv; this takes a few minutes." >&2
    .venv/bin/python -m pip install --quiet --no-compile -c constraints.txt -e ".[dev]"
    # On all cores, and without the libraries' own tests and the hundreds of models that are never loaded.
    .venv/bin/python -m compileall -qq -j 0 -x '/tests/|/transformers/models/(?!auto/)' .venv/lib src || true
    echo "$wanted" > .venv/installed
fi
