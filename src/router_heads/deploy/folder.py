"""An exported router on disk."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from router_heads.deploy.card import TITLE, card_text
from router_heads.deploy.document import RouterDocument
from router_heads.errors import InputError
from router_heads.features.encoders import portable
from router_heads.features.encoders.portable import PortableEncoder
from router_heads.storage.atomic import building
from router_heads.storage.digests import digest, verified
from router_heads.storage.documents import Format

DOCUMENT, GRAPH, CARD = "router.json", "router.onnx", "card.md"
FILES = (DOCUMENT, GRAPH, CARD, *portable.FILES)
ROUTER_FORMAT = Format("router-heads router", 1, "Export the router again, or restore it from a copy.")


def _is_ours(folder: Path) -> bool:
    """Either the document or the card shows it, so that a damaged router can be replaced."""
    if not all(path.name in FILES and path.is_file() for path in folder.iterdir()):
        return False
    card = folder / CARD
    if card.exists() and card.read_bytes().startswith(TITLE.encode()):
        return True
    return ROUTER_FORMAT.names(folder / DOCUMENT)


def require_replaceable(folder: Path) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a router needs a folder. Choose a new or empty one.")
    if folder.is_dir() and any(folder.iterdir()) and not _is_ours(folder):
        raise InputError(f"{folder} holds files other than a router's. Choose a new or empty folder.")
    if folder.resolve() == Path.cwd():
        raise InputError("A router needs a folder of its own, not the working directory.")


def held_modalities(folder: Path) -> list[str]:
    return [modality for modality, name in portable.GRAPHS.items() if (folder / name).is_file()]


def write_router(folder: Path, document: RouterDocument, graph: bytes, encoders: Iterable[PortableEncoder]) -> None:
    require_replaceable(folder)
    with building(folder, replacing=FILES) as private:
        (private / GRAPH).write_bytes(graph)
        for encoder in encoders:
            encoder.write(private)
        (private / CARD).write_text(card_text(document), encoding="utf-8")
        ROUTER_FORMAT.write(private / DOCUMENT, replace(document, graph_digest=digest(graph)))


def read_router(folder: Path) -> tuple[RouterDocument, bytes]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Write a router there with `router-heads export`.")
    document = ROUTER_FORMAT.load(folder / DOCUMENT, RouterDocument)
    return document, verified(folder / GRAPH, document.graph_digest or "", ROUTER_FORMAT.remedy).read_bytes()


def read_encoders(folder: Path, document: RouterDocument, threads: int) -> dict[str, PortableEncoder]:
    forms = document.held_encoders or {}
    return {
        modality: PortableEncoder.read(folder, form, ROUTER_FORMAT.remedy, threads) for modality, form in forms.items()
    }
