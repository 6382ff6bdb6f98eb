from dataclasses import dataclass
from pathlib import Path

import pytest

from router_heads import InputError
from router_heads.data.manifest import PAIR_FORMAT, POOL_FORMAT, Manifest
from router_heads.storage.documents import Format
from router_heads.storage.typed import as_json
from tests.conftest import ROOT


@dataclass
class Note:
    words: list[str]


def test_a_document_is_migrated_through_each_later_version():
    Format("note", 1, "").write(Path("note.json"), {"txt": "a b"})
    steps = {1: lambda body: {"text": body["txt"]}, 2: lambda body: {"words": body["text"].split()}}
    assert Format("note", 3, "", steps).load(Path("note.json"), Note) == Note(["a", "b"])
    with pytest.raises(InputError, match="note.json does not hold what this release expects.*Write it anew"):
        Format("note", 1, "Write it anew.").load(Path("note.json"), Note)


@pytest.mark.parametrize(
    ("pattern", "format", "kind"),
    [
        ("manifest.json", PAIR_FORMAT, Manifest),
        ("manifest.json", POOL_FORMAT, Manifest),
    ],
)
def test_the_types_lose_nothing_of_what_releases_stored(pattern, format, kind):
    paths = [path for path in (ROOT / "tests/formats").rglob(pattern) if format.names(path)]
    assert paths
    for path in paths:
        assert as_json(format.load(path, kind)) == format.read(path)
