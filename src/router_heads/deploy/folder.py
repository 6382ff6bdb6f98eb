"""An exported router on disk."""

from pathlib import Path
from typing import Any

from router_heads.deploy.card import card_text
from router_heads.errors import InputError
from router_heads.storage.atomic import building
from router_heads.storage.digests import digest, verified
from router_heads.storage.documents import Format, plain

DOCUMENT, GRAPH, CARD = "router.json", "router.onnx", "card.md"
ROUTER_FORMAT = Format("router-heads router", 1, "Export the router again, or restore it from a copy.")


def require_replaceable(folder: Path) -> None:
    if folder.is_file() or (folder.is_dir() and {path.name for path in folder.iterdir()} - {DOCUMENT, GRAPH, CARD}):
        raise InputError(f"{folder} holds files other than a router's. Choose a new or empty folder.")
    if folder.resolve() == Path.cwd():
        raise InputError("A router needs a folder of its own, not the working directory.")


def write_router(folder: Path, document: dict[str, Any], graph: bytes) -> None:
    require_replaceable(folder)
    with building(folder, replace=True) as private:
        (private / GRAPH).write_bytes(graph)
        (private / CARD).write_text(card_text(plain(document)), encoding="utf-8")
        ROUTER_FORMAT.write(private / DOCUMENT, document | {"graph_digest": digest(graph)})


def read_router(folder: Path) -> tuple[dict[str, Any], bytes]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Write a router there with `router-heads export`.")
    document = ROUTER_FORMAT.read(folder / DOCUMENT)
    return document, verified(folder / GRAPH, document["graph_digest"], ROUTER_FORMAT.remedy).read_bytes()
