# Sourced from the project's root, with the extras to install as its argument: makes .venv, installs the project unless
# that was done for these requirements, and puts it on the PATH.
extras=${1:-}
[ -x .venv/bin/python ] || python3 -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"
unset PYTHONDONTWRITEBYTECODE  # pip compiles nothing here, so each module is compiled once, at its first import
wanted=$(cat pyproject.toml constraints.txt | cksum)
if [ "$(cat ".venv/installed$extras" 2>/dev/null)" != "$wanted" ]; then
    echo "Installing into .venv; this takes a few minutes." >&2
    .venv/bin/python -m pip install --quiet --no-compile -c constraints.txt -e ".$extras"
    echo "$wanted" | tee ".venv/installed$extras" > .venv/installed
fi
