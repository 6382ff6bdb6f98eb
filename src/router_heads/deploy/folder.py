"""An exported router on disk."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from router_heads.deploy.card import TITLE
from router_heads.deploy.document import ExportedDocument
from router_heads.deploy.encoders import RecordedEncoders
from router_heads.deploy.pairs.card import card_text
from router_heads.deploy.pairs.document import RouterDocument
from router_heads.deploy.plans.card import plans_card_text
from router_heads.deploy.plans.document import PlansDocument
from router_heads.errors import InputError
from router_heads.features.encoders import portable
from router_heads.features.encoders.identity import GivenEncoders
from router_heads.features.encoders.portable import PortableEncoder
from router_heads.storage.atomic import building
from router_heads.storage.digests import digest, verified
from router_heads.storage.documents import Format

DOCUMENT = "router.json"
GRAPH = "router.onnx"
CARD = "card.md"
FILES = (DOCUMENT, GRAPH, CARD, *portable.FILES)
_REMEDY = "Export the router again, or restore it from a copy."
ROUTER_FORMAT = Format("router-heads router", 1, _REMEDY)
PLANS_FORMAT = Format("router-heads router of plans", 1, _REMEDY)


def _is_ours(folder: Path) -> bool:
    """Either the document or the card shows it, so that a damaged router can be replaced."""
    if not all(path.name in FILES and path.is_file() for path in folder.iterdir()):
        return False
    card = folder / CARD
    if card.exists() and card.read_bytes().startswith(TITLE.encode()):
        return True
    return ROUTER_FORMAT.names(folder / DOCUMENT) or holds_plans(folder)


def require_replaceable(folder: Path) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a router needs a folder. Choose a new or empty one.")
    if folder.is_dir() and any(folder.iterdir()) and not _is_ours(folder):
        raise InputError(f"{folder} holds files other than a router's. Choose a new or empty folder.")
    if folder.resolve() == Path.cwd():
        raise InputError("A router needs a folder of its own, not the working directory.")


def held_modalities(folder: Path) -> list[str]:
    return [modality for modality, name in portable.GRAPHS.items() if (folder / name).is_file()]


@contextmanager
def _writing(folder: Path, card: str, graph: bytes | None, encoders: Iterable[PortableEncoder]) -> Iterator[Path]:
    """Yields where the document goes."""
    require_replaceable(folder)
    with building(folder, replacing=FILES) as private:
        if graph is not None:
            (private / GRAPH).write_bytes(graph)
        for encoder in encoders:
            encoder.write(private)
        (private / CARD).write_text(card, encoding="utf-8")
        yield private / DOCUMENT


def write_router(folder: Path, document: RouterDocument, graph: bytes, encoders: Iterable[PortableEncoder]) -> None:
    with _writing(folder, card_text(document), graph, encoders) as path:
        ROUTER_FORMAT.write(path, replace(document, graph_digest=digest(graph)))


def write_plans(
    folder: Path, document: PlansDocument, graph: bytes | None, encoders: Iterable[PortableEncoder]
) -> None:
    with _writing(folder, plans_card_text(document), graph, encoders) as path:
        PLANS_FORMAT.write(path, document)


def holds_router(folder: Path) -> bool:
    """Return whether a router of either kind was exported to the folder."""
    return (folder / DOCUMENT).is_file()


def holds_plans(folder: Path) -> bool:
    return PLANS_FORMAT.names(folder / DOCUMENT)


def _require_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Write a router there with `router-heads export`.")


def read_router(folder: Path) -> tuple[RouterDocument, bytes]:
    _require_folder(folder)
    document = ROUTER_FORMAT.load(folder / DOCUMENT, RouterDocument)
    return document, verified(folder / GRAPH, document.graph_digest or "", _REMEDY).read_bytes()


def read_plans(folder: Path) -> tuple[PlansDocument, bytes | None]:
    """With the graph of the direct router's heads, if a plan reads them."""
    _require_folder(folder)
    if ROUTER_FORMAT.names(folder / DOCUMENT):
        raise InputError(f"{folder} holds a pair's router, and no plans. Open it with Router.load.")
    document = PLANS_FORMAT.load(folder / DOCUMENT, PlansDocument)
    if document.heads is None:
        return document, None
    return document, verified(folder / GRAPH, document.heads.digest, _REMEDY).read_bytes()


def read_encoders(folder: Path, document: ExportedDocument, given: GivenEncoders, threads: int) -> RecordedEncoders:
    forms = document.held_encoders or {}
    held = {modality: PortableEncoder.read(folder, form, _REMEDY, threads) for modality, form in forms.items()}
    return RecordedEncoders(document.layout, held, given)
