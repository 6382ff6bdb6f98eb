"""Rows of cells, with the header somewhere near the top."""

from collections.abc import Collection, Iterable
from itertools import chain, islice

from router_heads.errors import InputError
from router_heads.importing.tables.cells import name_key
from router_heads.importing.tables.packing import BATCH_BYTES, CELL_BYTES, Packer
from router_heads.importing.tables.table import Table, require_size

HEADER_WITHIN = 50
Row = tuple[int, list[str]]  # its number in the file, and its cells


def count_named(cells: Iterable[str], hints: Collection[str]) -> int:
    return len({name_key(hint) for hint in hints} & {name_key(cell[:200]) for cell in cells})


def _header_position(top: list[Row], hints: Collection[str]) -> int:
    """Title rows have fewer cells than the table. Of the rows with nearly enough, one that names a column wins."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in top]
    full = [at for at, count in enumerate(filled) if count >= min(max(filled), max(2, 0.6 * max(filled)))]
    named = [count_named(cells, hints) for _, cells in top]
    best = max(range(len(top)), key=lambda at: (named[at] if at in full or named[at] > 1 else 0, -at))
    wins = named[best] > 1 or (named[best] == 1 and filled[best] > filled[full[0]])
    return best if wins else full[0]


def grid_table(rows: Iterable[Row], source: str, hints: Collection[str], semicolons: bool = False) -> Table:
    rows = (row for row in rows if any(map(str.strip, row[1])))
    top = list(islice(rows, HEADER_WITHIN))
    if not top:
        raise InputError(f"{source} is empty.")
    at = _header_position(top, hints)
    header_line, header = top[at]
    width = len(header)
    require_size(source, 1, width)
    packer = Packer()
    lines: list[int] = []
    batch: list[list[str]] = []
    size = 0

    def pack() -> None:
        require_size(source, len(lines), width)
        packer.add(len(batch), dict(enumerate(zip(*batch, strict=True))))
        batch.clear()

    for line, cells in chain(top[at + 1 :], rows):
        if len(cells) != width:
            if any(map(str.strip, cells[width:])):
                raise InputError(
                    f"{source}, row {line}: {len(cells)} cells under a header of {width} (row {header_line}). Give "
                    "every column a name, and put quotes around text that holds the separator."
                )
            cells = (cells + [""] * width)[:width]
        if cells == header:  # files that were joined end to end repeat it
            continue
        lines.append(line)
        batch.append(cells)
        size += sum(map(len, cells)) + CELL_BYTES * width
        if size > BATCH_BYTES:
            pack()
            size = 0
    pack()
    return Table.of([(header[key], packer.column(key)) for key in packer.keys], source, lines, semicolons)
