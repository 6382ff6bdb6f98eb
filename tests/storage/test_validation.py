"""A document with a true checksum may still hold the wrong thing. Loading names the file, the key and the value."""

import copy
import dataclasses
import json
import random
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Optional

import pandas as pd
import pytest

from router_heads import ImportSettings, InputError, import_pair, inspect_pair
from router_heads.data.catalog import find_pair
from router_heads.deploy.folder import read_router
from router_heads.features.encoders.loading import EncoderLoader
from router_heads.plans.choice import StoredChoice
from router_heads.storage.digests import digest
from router_heads.storage.documents import Format
from router_heads.storage.typed import as_json, from_json
from router_heads.studies.selection import StoredSelection
from router_heads.training.runs.run import Run
from router_heads.training.runs.study import Study
from tests.conftest import ROOT
from tests.support.logs import imported, make_log
from tests.support.planted import fit_all

FIXTURES = ROOT / "tests/formats"


class Point(NamedTuple):
    x: float
    y: float = 0.0


@dataclasses.dataclass(frozen=True)
class Single:
    kind: Literal["single"]
    model: str


@dataclasses.dataclass(frozen=True)
class Mix:
    kind: Literal["mix"]
    models: tuple[str, str]
    share: float = 0.5

    def __post_init__(self):
        if not 0 <= self.share <= 1:
            raise InputError(f"The share must be in 0-1; got {self.share}.")


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (list[str], "abc", 'the document must be a list; got "abc"'),
        (Collection[str], {"a": 1}, 'the document must be a list; got {"a": 1}'),
        (list[float], [0.5, True], "[1] must be a finite number; got true"),
        (list[float], [0.5, float("nan")], "[1] must be a finite number; got NaN"),
        (float, 10**400, "the document must be a finite number; got 1" + "0" * 56 + "..."),
        (int, 1.5, "the document must be a whole number; got 1.5"),
        (int, False, "the document must be a whole number; got false"),
        (bool, 1, "the document must be true or false; got 1"),
        (str, None, "the document must be a text; got null"),
        (Optional[str], 3, "the document must be a text or null; got 3"),  # noqa: UP045
        (Literal[1, "one"], True, 'the document must be one of 1, "one"; got true'),
        (tuple[str, int], ["a"], 'the document must be a list of 2 values; got ["a"]'),
        (tuple[int, ...], [1, "2"], '[1] must be a whole number; got "2"'),
        (Mapping[str, Point], {"a\x1b": {"x": "1"}}, 'a\ufffd.x must be a finite number; got "1"'),
        (Point, {"y": 1}, "the document lacks the key 'x', which must be a finite number"),
        (Point, {"x": 1, "z": 1}, "the document has the unknown key 'z'; its keys are 'x', 'y'"),
        (list[Single | Mix], [{"kind": "mix", "models": "ab"}], '[0].models must be a list of 2 values; got "ab"'),
        (
            dict[str, Mix],
            {"plan": {"kind": "mix", "models": ["a", "b"], "share": 2}},
            "plan is refused: The share must be in 0-1; got 2",
        ),
    ],
)
def test_a_refusal_gives_the_key_the_value_and_what_is_allowed(kind, value, message):
    with pytest.raises(InputError) as refusal:
        from_json(kind, value)
    assert str(refusal.value) == message


def test_values_come_back_in_their_types_and_with_the_same_digest():
    kind = tuple[list[Single | Mix | None], dict[str, Point], Any]
    value = ([Mix("mix", ("a", "b"), 1), None, Single("single", "a")], {"corner": Point(1, 2.5)}, [{"any": None}])
    loaded = from_json(kind, json.loads(json.dumps(as_json(value))))
    assert loaded == value
    assert digest(as_json(loaded)) == digest(as_json(value))


def test_an_annotation_that_cannot_be_checked_is_not_passed_over():
    with pytest.raises(TypeError, match="cannot have a field of the type"):
        from_json(set[str], ["a"])


def test_a_body_that_its_migration_cannot_read_is_refused_by_name():
    Format("note", 1, "").write(Path("note.json"), {"text": 3})
    with pytest.raises(InputError, match="note.json .* does not match format version 1"):
        Format("note", 2, "", {1: lambda body: {"words": body["text"].split()}}).read(Path("note.json"))


def _study_of(folder):
    return Study(folder.name, folder.parent)


def _open_openings(path):
    damaged = _study_of(path.parents[1]).read_openings()[1]
    if damaged:
        raise InputError(damaged[0])


# How the product opens each kind of document, given the path of its file.
OPENERS = {
    "router-heads pair": lambda path: inspect_pair(path.parent),
    "router-heads pool": lambda path: inspect_pair(path.parent),
    "router-heads run": lambda path: Run(path.parent),
    "router-heads plan": lambda path: _study_of(path.parents[1]).expected_runs(),
    "router-heads pair location": lambda path: _study_of(path.parents[1]).pair(path.stem),
    "router-heads test opening": _open_openings,
    "router-heads selection": lambda path: StoredSelection.read(_study_of(path.parent)),
    "router-heads choice of plans": lambda path: StoredChoice.read(path.parent).choice,
    "router-heads router": lambda path: read_router(path.parent)[0],
    "router-heads router of plans": lambda path: read_router(path.parent)[0],
    "router-heads encoder": lambda path: EncoderLoader().load(path.parent, "text"),
}
MIGRATED = {"router-heads choice of plans", "router-heads router", "router-heads router of plans"}
# What lies under these keys is annotated as any JSON: a featuriser's own recipe, and the arguments of a user's class.
FREE_KEYS = {"recipes", "parameters", "head", "optimizer", "trainer"}


def _stored_documents():
    """Return the paths of the releases' sealed documents, by kind."""
    paths = {}
    for path in sorted(FIXTURES.rglob("*.json")):
        document = json.loads(path.read_text())
        if isinstance(document, dict) and "checksum" in document:
            paths.setdefault(document["format"], []).append(path)
    return paths


def _keys(value, rng, above=()):
    """Yield the path of every key, and of one item of each list."""
    if isinstance(value, dict):
        steps = list(value)
    else:
        steps = [rng.randrange(len(value))] if isinstance(value, list) and value else []
    for step in steps:
        yield (*above, step)
        if step not in FREE_KEYS:
            yield from _keys(value[step], rng, (*above, step))


def _wrong_value(value, rng):
    """Return a value of another JSON type. Of a null the type is unknown, and no field takes a list of lists of it."""
    if value is None:
        return [[None]]
    others = {str: ["abc", "1"], float: [7, 0.5], bool: [True, False], list: [["abc"], []], dict: [{"abc": 1}]}
    del others[float if type(value) is int else type(value)]
    return rng.choice(rng.choice(list(others.values())))


def _spoilt(document, keys, rng):
    """Return a copy with a wrong value under the keys, and that value."""
    spoilt = parent = copy.deepcopy(document)
    for step in keys[:-1]:
        parent = parent[step]
    parent[keys[-1]] = _wrong_value(parent[keys[-1]], rng)
    return spoilt, parent[keys[-1]]


def _write_sealed(path, document):
    body = {key: value for key, value in document.items() if key != "checksum"}
    path.write_text(json.dumps(body | {"checksum": digest(body)}))


def _in_message(keys):
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in keys).removeprefix(".")


def _require_refusal(open_it, path, keys, wrong):
    with pytest.raises(InputError) as refusal:
        open_it()
    message = str(refusal.value)
    assert str(path) in message
    assert f": {_in_message(keys)}" in message
    assert " must be " in message
    assert wrong == [[None]] or f"; got {json.dumps(wrong)}." in message


def _require_refusal_or_no_effect(open_it, path, whole):
    """A migration renames keys, and passes over those that said nothing, such as a single model's `thresholds`."""
    try:
        loaded = open_it()
    except InputError as refusal:
        assert str(path) in str(refusal)  # noqa: PT017
    else:
        assert loaded == whole


def test_every_kind_of_stored_document_has_an_opener():
    assert _stored_documents().keys() == OPENERS.keys()


@pytest.mark.parametrize("kind", OPENERS)
def test_a_wrong_value_under_any_key_of_a_stored_document_is_refused_by_name(kind):
    rng = random.Random(kind)
    shutil.copytree(FIXTURES, "formats")
    tried = set()
    for stored in _stored_documents()[kind]:
        path = "formats" / stored.relative_to(FIXTURES)
        document = json.loads(stored.read_text())
        is_migrated = kind in MIGRATED and document["format_version"] == 1
        whole = is_migrated and OPENERS[kind](path)
        for keys in _keys(document, rng):
            field = (document["format_version"], *(step for step in keys if isinstance(step, str)))
            is_free = keys[0] == "rule" and kind == "router-heads test opening"  # it is only ever compared
            is_free |= keys[0] == "chosen" and len(keys) > 1 and kind == "router-heads run"
            is_free |= keys[-1] == "task"  # which may be a text or a number
            if keys[0] in ("format", "format_version", "checksum") or is_free or (field, len(keys)) in tried:
                continue
            tried.add((field, len(keys)))
            spoilt, wrong = _spoilt(document, keys, rng)
            _write_sealed(path, spoilt)
            if is_migrated:
                _require_refusal_or_no_effect(lambda path=path: OPENERS[kind](path), path, whole)
            else:
                _require_refusal(lambda path=path: OPENERS[kind](path), path, keys, wrong)
        shutil.copy(stored, path)
    assert tried


@pytest.mark.parametrize("run", ["0158f8b/outputs/default/runs/text/absolute", "a50002a/outputs/chats/runs/chats+all"])
def test_a_wrong_value_in_a_runs_settings_is_refused_by_name(run):
    rng = random.Random(run)
    shutil.copytree(min((FIXTURES / run).rglob("record.json")).parent, "run")
    path = Path("run/settings.json")
    settings, record = json.loads(path.read_text()), json.loads(Path("run/record.json").read_text())
    for keys in _keys(settings, rng):
        spoilt, wrong = _spoilt(settings, keys, rng)
        path.write_text(json.dumps(spoilt))
        record["files"][path.name] = digest(path.read_bytes())
        _write_sealed(Path("run/record.json"), record)
        _require_refusal(lambda: Run(Path("run")).settings, path, keys, wrong)


def test_a_pair_opens_whose_encoder_gave_nan_for_our_fixed_inputs():
    def encode(texts):
        return [[len(text), 1.0 if text.startswith("q") else float("nan")] for text in texts]

    rows = range(60)
    log = pd.DataFrame({"prompt": [f"q{row}" for row in rows], "small": [row % 2 for row in rows], "large": 1})
    import_pair(log, "p", ImportSettings(encoder=encode))
    assert None in find_pair("p").about.encoders["text"].probe


def test_a_pair_opens_whose_task_was_given_as_a_number():
    imported(make_log(), task=2024)
    (run,) = fit_all("p")
    assert (inspect_pair("p")["task"], run.record.task) == (2024, "2024")
