# Sourced from the project's root: makes .venv, installs the project if it has changed, and puts it on the PATH.
[ -x .venv/bin/python ] || python3 -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"
unset PYTHONDONTWRITEBYTECODE  # pip compiles nothing here, so each module is compiled once, at its first import
wanted=$(cat pyproject.toml constraints.txt | cksum)
if [ "$(cat .venv/installed 2>/dev/null)" != "$wanted" ]; then
    echo "Installing into .venv; this takes a few minutes." >&2
    .venv/bin/python -m pip install --quiet --no-compile -c constraints.txt -e ".[dev]"
    echo "$wanted" > .venv/installed
fi
