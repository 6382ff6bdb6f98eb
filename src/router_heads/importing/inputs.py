"""The texts and images of a table's rows, for importing and for routing alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.importing.tables.cells import cell_text
from router_heads.importing.tables.table import Table


def joined_text(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Each row's cells, a line each."""
    return np.array(["\n".join(filter(None, cells)) for cells in zip(*columns, strict=True)], dtype=object)


def image_sources(table: Table, column: str, root: str | Path | None) -> list[tuple[Any, Path] | None]:
    """Each row's image and the folder that its path starts from, or None for a blank cell."""
    folders = [Path(root) if root else Path(source).parent for source in table.sources]
    cells = table.frame[table.require(column)]
    values = [
        cell if isinstance(cell, bytes) or hasattr(cell, "getpixel") else cell_text(cell)
        for cell in cells.astype(object).where(cells.notna(), None)
    ]
    return [(value, folders[file]) if value != "" else None for value, file in zip(values, table.files, strict=True)]
