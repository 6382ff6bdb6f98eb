"""A program written against a release keeps working. Add to these tests; never loosen them."""

import dataclasses
import json
import pkgutil
from pathlib import Path

import pytest

import router_heads
from tests.released import surface

RELEASES = sorted(Path(__file__).parent.glob("*.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def _lost(pinned, now):
    """For each subject, what the release had and is gone now."""
    lost = {subject: sorted(set(items) - now(subject)) for subject, items in pinned.items()}
    return {subject: items for subject, items in lost.items() if items}


def broken_calls(before, now):
    """How a call that fitted the arguments `before` does not fit those of `now`, or means another thing."""
    by_name = {argument["name"]: argument for argument in now}
    faults = []
    for position, old in enumerate(before):
        new = by_name.pop(old["name"], None)
        if new is None:
            faults.append(f"{old['name']} is gone")
        elif old["positional"] and not (new["positional"] and now.index(new) == position):
            faults.append(f"{old['name']} has moved")
        elif "default" in old and new.get("default") != old["default"]:
            faults.append(f"{old['name']} has another default")
    return faults + [f"{name} is new and required" for name, new in by_name.items() if "default" not in new]


@pytest.mark.parametrize(
    ("changed", "faults"),
    [
        (lambda a, b=1, d=3, *, c=2, e=4: None, []),
        (lambda a, b=1: None, ["c is gone"]),
        (lambda a, d=3, b=1, *, c=2: None, ["b has moved"]),
        (lambda a, *, b=1, c=2: None, ["b has moved"]),
        (lambda a, b=1, *, c=3: None, ["c has another default"]),
        (lambda a, b=1, *, c=2, d: None, ["d is new and required"]),
    ],
)
def test_a_changed_signature_is_noticed(changed, faults):
    before = surface.arguments_of(lambda a, b=1, *, c=2: None)
    assert broken_calls(before, surface.arguments_of(changed)) == faults


def test_python_names_and_their_arguments_stay(released):
    faults = {}
    for path, arguments in released["python"].items():
        name, _, member = path.partition(".")
        assert name in router_heads.__all__
        found = getattr(router_heads, name)
        is_field = dataclasses.is_dataclass(found) and member in {field.name for field in dataclasses.fields(found)}
        if member and not is_field:
            found = getattr(found, member)
        if arguments is not None:
            faults[path] = broken_calls(arguments, surface.arguments_of(found))
    assert {path: found for path, found in faults.items() if found} == {}
    assert issubclass(router_heads.InputError, ValueError)


def test_commands_and_their_flags_stay(released):
    assert _lost(released["flags"], surface.flags_of) == {}


def test_config_options_and_their_keys_stay(released):
    assert _lost(released["configs"], lambda line: surface.config_keys(*line.split())) == {}


def test_the_class_paths_of_objectives_resolve(released):
    for path in released["class_paths"]:
        assert issubclass(pkgutil.resolve_name(path), router_heads.Objective)


def test_json_keys_result_columns_returned_attributes_and_the_servers_interface_stay():
    now = surface.results()
    for path in RELEASES:
        assert _lost(json.loads(path.read_text())["results"], now.__getitem__) == {}, path.stem
