"""Reads and writes the folder of an exported router."""

from collections.abc import Iterable
from pathlib import Path

from router_heads.deploy.card import TITLE, card_text
from router_heads.deploy.document import RouterDocument
from router_heads.deploy.inputs import RecordedEncoders
from router_heads.deploy.version_1 import as_version_1, migrated_pair_router, migrated_plans
from router_heads.errors import InputError
from router_heads.features.encoders import portable
from router_heads.features.encoders.base import GivenEncoders
from router_heads.features.encoders.portable import PortableEncoder
from router_heads.storage.atomic import building
from router_heads.storage.digests import digest, verified
from router_heads.storage.documents import Format

DOCUMENT = "router.json"
GRAPH = "router.onnx"
CARD = "card.md"
FILES = (DOCUMENT, GRAPH, CARD, *portable.FILES)
_REMEDY = "Export the router again, or restore it from a copy."
ROUTER_FORMAT = Format("router-heads router", 2, _REMEDY, {1: migrated_pair_router})
# In version 1, a pool's plans had a separate format. It is only read.
PLANS_FORMAT = Format("router-heads router of plans", 2, _REMEDY, {1: migrated_plans})


def _holds_only_a_router(folder: Path) -> bool:
    """Return whether a folder holds a router's files and nothing else.

    Either the document or the card is proof enough, so that a damaged router can be replaced.
    """
    if not all(path.name in FILES and path.is_file() for path in folder.iterdir()):
        return False
    card = folder / CARD
    if card.exists() and card.read_bytes().startswith(TITLE.encode()):
        return True
    return ROUTER_FORMAT.names(folder / DOCUMENT) or PLANS_FORMAT.names(folder / DOCUMENT)


def require_replaceable(folder: Path) -> None:
    """Refuse a path unless it is new, empty or holds only a router. The working directory is always refused."""
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a router needs a folder. Choose a new or empty one.")
    if folder.is_dir() and any(folder.iterdir()) and not _holds_only_a_router(folder):
        raise InputError(f"{folder} holds files other than a router's. Choose a new or empty folder.")
    if folder.resolve() == Path.cwd():
        raise InputError("A router needs a folder of its own, not the working directory.")


def held_modalities(folder: Path) -> list[str]:
    """Return the modalities for which the folder holds an encoder."""
    return [modality for modality, name in portable.GRAPHS.items() if (folder / name).is_file()]


def write_router(
    folder: Path, document: RouterDocument, graph: bytes | None, encoders: Iterable[PortableEncoder]
) -> None:
    """Write the folder whole, or leave it as it was."""
    require_replaceable(folder)
    with building(folder, replacing=FILES) as staging:
        if graph is not None:
            (staging / GRAPH).write_bytes(graph)
        for encoder in encoders:
            encoder.write(staging)
        (staging / CARD).write_text(card_text(document), encoding="utf-8")
        ROUTER_FORMAT.write(staging / DOCUMENT, document)


def holds_router(folder: Path) -> bool:
    """Return whether a router was exported to the folder."""
    return (folder / DOCUMENT).is_file()


def read_router(folder: Path) -> tuple[RouterDocument, bytes | None]:
    """Return the folder's document, and the content of its ONNX graph or None if it has no graph."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Write a router there with `router-heads export`.")
    stored_format = PLANS_FORMAT if PLANS_FORMAT.names(folder / DOCUMENT) else ROUTER_FORMAT
    document = stored_format.load(folder / DOCUMENT, RouterDocument)
    if document.heads is None:
        return document, None
    return document, verified(folder / GRAPH, document.heads.digest, _REMEDY).read_bytes()


def export_name(document: RouterDocument) -> str:
    """Return the digest that tells one export from another in the server's log. A migration does not change it."""
    return digest(as_version_1(document))[:12]


def read_encoders(folder: Path, document: RouterDocument, given: GivenEncoders, threads: int) -> RecordedEncoders:
    """Return a router's encoders: those that its folder holds, those that it only recorded, and those `given`."""
    forms = document.held_encoders or {}
    held = {modality: PortableEncoder.read(folder, form, _REMEDY, threads) for modality, form in forms.items()}
    return RecordedEncoders(document.layout, held, given)
