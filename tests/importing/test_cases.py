"""Every layout in `cases/` gives its expected counts, as a pair and as a pool."""

import json
import shlex
from pathlib import Path

import pytest

from router_heads.data.catalog import find_pair, find_stored
from router_heads.data.importing.adapters import adapters

CASES = {
    path.parent.name: json.loads(path.read_text(encoding="utf-8")) | {"folder": path.parent}
    for path in sorted(Path(__file__).parent.glob("cases/*/expected.json"))
}
READ = [name for name, case in CASES.items() if "states" in case]


def _command(case):
    words = [case["folder"] / word if (case["folder"] / word).exists() else word for word in case["command"]]
    return ["import", *words, "--name", "case", "--encoder", "hashing", "--json"]


def test_every_adapter_has_a_case():
    assert {module.FORMAT for module in adapters()} == {CASES[name]["format"] for name in READ}


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "refusal" in case])
def test_what_would_be_a_guess_is_refused_with_the_command_that_settles_it(name, cli):
    case = CASES[name]
    finished = cli(*_command(case))
    finished.refused(case["refusal"])
    if "settled_by" in case:
        assert shlex.join(map(str, ["router-heads", *_command(case), *case["settled_by"]])) in finished.err


@pytest.mark.parametrize("name", READ)
def test_a_case_gives_its_counts(name, cli):
    case = CASES[name]
    pair = cli(*_command(case), *case.get("settled_by", [])).json
    assert (pair["format"], pair["rows"]) == (case["format"], case["rows"])
    assert pair["states"] == pytest.approx(case["states"])
    if "categories" in case:
        assert find_pair("case").categories == case["categories"]

    command = _command(case)
    for flag in ("--small", "--large"):
        if flag in command:
            del command[command.index(flag) : command.index(flag) + 2]
    pool = cli(*command, *case.get("settled_by", []), "--pool", "--force").json
    assert find_stored("case").model_names == pool["models"]
    both, rescue, harm, _ = case["states"]
    assert [pool["results"][pair[role]]["right"] for role in ("small", "large")] == pytest.approx(
        [both + harm, both + rescue]
    )
