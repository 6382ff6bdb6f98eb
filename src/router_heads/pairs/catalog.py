"""Finds a pair by name or path."""

from pathlib import Path

from router_heads.errors import unknown
from router_heads.pairs.pair import MANIFEST, Pair

BUNDLED = Path(__file__).parent / "bundled"
IMPORTED = Path("pairs")
DEFAULT_PAIR = "items_linear_probe"


def pair_names(folder: Path) -> list[str]:
    return sorted(path.parent.name for path in folder.glob(f"*/{MANIFEST}") if not path.parent.name.startswith("."))


def find_pair(reference: str | Path) -> Pair:
    """A name is looked up in `pairs/`, then among the bundled pairs, then as a folder."""
    text = str(reference)
    is_name = text not in ("", "..") and Path(text).name == text
    for folder in [IMPORTED / text, BUNDLED / text] * is_name + [Path(text).expanduser()]:
        if (folder / MANIFEST).exists() or (folder / "train" / "rows.parquet").exists():
            return Pair(folder)
    raise unknown("pair", text, pair_names(IMPORTED) + pair_names(BUNDLED))
