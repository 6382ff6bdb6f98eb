"""A user's table. It knows where each row came from, so that every refusal names the file, row and column."""

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from router_heads.data.importing.tables.cells import (
    AMBIGUOUS,
    BLANKS,
    TRUTHS,
    at_path,
    bare_number,
    cell_text,
    name_key,
    parse_number,
)
from router_heads.data.importing.tables.columns import BLANK, Column, object_array
from router_heads.errors import InputError, listing
from router_heads.features.spelling import spelling_key
from router_heads.storage.documents import plain

_FIRST_CELLS = 32
MAX_COLUMNS = 20_000
MAX_CELLS = 2_000_000_000


def require_size(source: object, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{source} has {rows:,} rows and {columns:,} columns; the limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_CELLS:,} cells."
        )


def _as_json(cell: Any) -> Any:
    return base64.b64encode(cell).decode() if isinstance(cell, bytes) else plain(cell)


@dataclass(frozen=True)
class Table:
    named: Sequence[tuple[str, Column]]
    sources: tuple[str, ...]
    files: np.ndarray  # each row's position in `sources`
    lines: np.ndarray  # each row's number in its file, as an editor or a spreadsheet shows it
    semicolons: bool = False

    @classmethod
    def of(
        cls, columns: Sequence[tuple[Any, Column]], source: str, lines: Iterable[int], semicolons: bool = False
    ) -> "Table":
        numbers = np.fromiter(lines, np.int32)
        require_size(source, len(numbers), len(columns))
        if not (columns and len(numbers)):
            raise InputError(f"{source} has no rows of data.")
        named = [(cell_text(name), column) for name, column in columns]
        return cls(named, (source,), np.zeros(len(numbers), np.int32), numbers, semicolons)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, source: str) -> "Table":
        return cls.of([(name, Column.of(series)) for name, series in frame.items()], source, range(len(frame)))

    def kept_with(self, owner: object) -> "Table":
        """Make the columns keep `owner` alive, which is the temporary folder that they are still to be read from."""
        for _, column in self.named:
            column.owner = owner
        return self

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def source(self) -> str:
        return self.sources[0] + (f" and {len(self.sources) - 1} more files" if len(self.sources) > 1 else "")

    @cached_property
    def columns(self) -> list[str]:
        return [name for name, _ in self.named if name]

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.columns:
            found.setdefault(name_key(name), []).append(name)
        return found

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        """`find` adds the paths into cells that it has followed."""
        return dict(self.named)

    def column(self, name: str) -> Column:
        return self._by_name[self.require(name)]

    def take(self, rows: np.ndarray) -> "Table":
        """Return these rows. One that is given as `BLANK` has only blank cells."""
        named = [(name, column.take(rows)) for name, column in self.named]
        return replace(self, named=named, files=self.files[rows], lines=self.lines[rows])

    def sample(self, name: str, rows: np.ndarray) -> "Table":
        """Return some rows of one column, which is not kept in memory for them."""
        cells = self.column(name).sample(rows)
        return replace(self, named=[(name, Column(lambda: cells))], files=self.files[rows], lines=self.lines[rows])

    def first_cells(self, name: str) -> list[Any]:
        """Return the filled ones of a column's first few cells."""
        cells = self.column(name).sample(np.arange(min(len(self), _FIRST_CELLS))).values.raw.tolist()
        return [cell for cell in cells if cell is not None and not (isinstance(cell, str) and not cell.strip())]

    def with_column(self, name: str, values: Sequence[Any] | np.ndarray | Column) -> "Table":
        column = values if isinstance(values, Column) else Column.of(values)
        return replace(self, named=[*(entry for entry in self.named if entry[0] != name), (name, column)])

    def place(self, row: int, column: str | None = None) -> str:
        return f"{self.sources[self.files[row]]}, row {self.lines[row]}" + (f", column {column!r}" if column else "")

    def _own_spelling(self, name: str) -> str | None:
        alike = self._by_key.get(name_key(name), [])
        found = [column for column in alike if column == name] or alike
        if len(found) > 1:
            raise InputError(f"{self.source} has more than one column called {name!r}. Rename all but one.")
        return found[0] if found else None

    def _follow(self, path: str) -> str | None:
        """Return a path such as `choices.0.text`, if it leads somewhere in the first cells of a column."""
        if path in self._by_name:
            return path
        steps = path.split(".")
        for cut in range(len(steps) - 1, 0, -1):
            outer = self._own_spelling(".".join(steps[:cut]))
            inner = partial(at_path, steps=steps[cut:])
            if outer and any(inner(cell) is not None for cell in self.first_cells(outer)):
                self._by_name[path] = self._by_name[outer].mapped(inner)
                return path
        return None

    def find(self, *names: str) -> str | None:
        """Return the table's own spelling of the first of `names` that it has, or None."""
        for name in names:
            found = self._own_spelling(name) or ("." in name and self._follow(name))
            if found:
                return found
        return None

    def present(self, *names: str) -> list[str]:
        return [found for name in names if (found := self.find(name))]

    def has(self, *names: str) -> bool:
        return all(map(self.find, names))

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise InputError(f"{self.source} has no column {name!r}. Its columns are {listing(self.columns, 30)}.")
        return found

    def mapped(self, name: str, function: Callable[[Any], Any]) -> np.ndarray:
        """Return the function of each cell as the file holds it. A blank one is None or ""."""
        return self.column(name).cells.mapped(function)

    def raw_cells(self, name: str) -> np.ndarray:
        """Return each cell as the file holds it."""
        return self.mapped(name, lambda cell: cell)

    def records(self, names: Sequence[str]) -> list[dict[str, Any]]:
        """Return each row's cells in these columns, in JSON's own types. Bytes become base64."""
        columns = [self.mapped(name, _as_json) for name in names]
        return [{name: cells[row] for name, cells in zip(names, columns, strict=True)} for row in range(len(self))]

    def texts(self, name: str) -> np.ndarray:
        cells = self.column(name).cells
        return cells.values.texts[cells.codes]

    def texts_or_blank(self, name: str) -> np.ndarray:
        """Return a column's texts, which are all blank if there is no such column."""
        return self.texts(name) if self.find(name) else np.full(len(self), "", dtype=object)

    def names(self, name: str) -> np.ndarray:
        """Return texts that name a class of rows. Those with one `spelling_key` take their most common spelling."""
        texts = self.texts(name)
        counts = Counter(texts)
        usual: dict[str, str] = {}
        spelt = {
            text: usual.setdefault(spelling_key(text), text) for text in sorted(counts, key=lambda t: (-counts[t], t))
        }
        return object_array([spelt[text] for text in texts])

    def ids(self, name: str) -> np.ndarray:
        """Return texts that identify rows."""
        cells = self.column(name).cells
        return cells.values.ids[cells.codes]

    def _decimal_mark(self, column: str, bare: list[str], codes: np.ndarray) -> str:
        """Read off the values that leave no doubt; `1,234` alone could be either."""
        clear = [text for text in bare if not AMBIGUOUS.fullmatch(text)]
        commas = any(text.rfind(",") > text.rfind(".") and parse_number(text, ",") is not None for text in clear)
        points = any(text.rfind(".") > text.rfind(",") and parse_number(text, ".") is not None for text in clear)
        doubtful = "." if self.semicolons else ","
        if commas == points:
            for code, text in enumerate(bare):
                if AMBIGUOUS.fullmatch(text) and (commas or doubtful in text):
                    raise InputError(
                        f"{self.place(int((codes == code).argmax()), column)}: {text!r} could hold a decimal or a "
                        "thousands separator. Write numbers with a decimal point and no thousands separator."
                    )
        return "," if commas or (self.semicolons and not points) else "."

    def parse(self, name: str, *, words: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the column as float64, and a mask of cells that are no number. Those and blank cells are NaN."""
        name = self.require(name)
        cells = self.column(name).cells
        if cells.values.is_numeric:
            numbers = np.where(cells.codes == BLANK, np.nan, cells.values.raw[cells.codes].astype(np.float64))
            return numbers, np.zeros(len(self), dtype=bool)
        codes, used = pd.factorize(cells.codes)
        uniques = cells.values.texts[used]
        if not self.semicolons and not any("_" in text for text in uniques):
            with suppress(ValueError):
                return np.where(uniques == "", "nan", uniques).astype(np.float64)[codes], np.zeros(
                    len(self), dtype=bool
                )
        bare = [bare_number(text) for text in uniques]
        decimal = self._decimal_mark(name, bare, codes)
        known = dict.fromkeys(BLANKS, np.nan) | (TRUTHS if words else {})
        values = [known[text] if text in known else parse_number(text, decimal) for text in bare]
        return np.array(values, dtype=np.float64)[codes], np.array([value is None for value in values])[codes]

    def refuse(self, rows: np.ndarray, name: str, rule: str) -> None:
        """Raise for the first of the flagged rows, if there is one."""
        if rows.any():
            raise InputError(self.complaint(rows, name, rule))

    def complaint(self, rows: np.ndarray, name: str, rule: str) -> str:
        row = int(rows.argmax())
        others = int(rows.sum()) - 1
        value = self.sample(name, np.array([row])).texts(name)[0]
        more = f" ({others:,} more {'row is' if others == 1 else 'rows are'} like it)" if others else ""
        return f"{self.place(row, self.require(name))}: {listing([value]) if value else 'a blank cell'} {rule}{more}."

    def numbers(self, name: str, *, blank: bool = False) -> np.ndarray:
        values, unreadable = self.parse(name)
        self.refuse(unreadable | np.isinf(values) | (np.isnan(values) & (not blank)), name, "is not a finite number")
        return values

    def outcomes(self, name: str, scale: Sequence[float] | None = None) -> np.ndarray:
        """Return correctness in 0-1, to which a `scale` maps its ends. A cell that is blank or no outcome is NaN."""
        values, _ = self.parse(name, words=scale is None)
        if scale is not None:
            values = (values - scale[0]) / (scale[1] - scale[0]) + 0.0  # not -0.0
        return np.where((values >= 0) & (values <= 1), values, np.nan)

    def strict_outcomes(self, name: str) -> np.ndarray:
        values = self.outcomes(name)
        self.refuse(np.isnan(values), name, NOT_AN_OUTCOME)
        return values

    def labels(self, name: str, read: Callable[["Table", str], np.ndarray] = texts) -> np.ndarray:
        """Return the column as `read` gives it, and refuse a blank cell."""
        values = read(self, name)
        self.refuse(values == "", name, "is not allowed here")
        return values

    def vectors(self, name: str) -> np.ndarray:
        """Return `(rows, width)` from a column whose cells are lists of numbers, or numbers."""
        cells = self.raw_cells(name).tolist()
        if not any(isinstance(cell, list | np.ndarray) or str(cell).lstrip().startswith("[") for cell in cells):
            return self.numbers(name)[:, None]
        rows: list[np.ndarray] = []
        for cell in cells:
            try:
                row = np.array(json.loads(cell) if isinstance(cell, str) else cell, dtype=np.float64)
            except (ValueError, TypeError, RecursionError, OverflowError):
                row = np.empty(0)
            if row.ndim != 1 or not row.size or not np.isfinite(row).all() or (rows and row.shape != rows[0].shape):
                size = f"{len(rows[0])} " if rows else ""
                self.refuse(np.arange(len(self)) == len(rows), name, f"is not a list of {size}finite numbers")
            rows.append(row)
        return np.stack(rows)


NOT_AN_OUTCOME = "is not an outcome (true or false, yes or no, or a number in 0-1)"


def stack_tables(tables: Sequence[Table]) -> Table:
    """Return one table from several, with their columns matched by name."""
    if len(tables) == 1:
        return tables[0]
    spelling: dict[str, str] = {}
    owned = []
    for table in tables:
        own = {spelling.setdefault(name_key(name), name): table.column(name) for name in table.columns}
        if len(own) < len(table.columns):
            raise InputError(f"{table.source} has columns whose names differ only in case or spacing.")
        owned.append(own)
    sizes = [len(table) for table in tables]
    offsets = np.cumsum([0] + [len(table.sources) for table in tables], dtype=np.int32)
    return Table(
        [(name, Column.stacked([own.get(name) for own in owned], sizes)) for name in spelling.values()],
        tuple(source for table in tables for source in table.sources),
        np.concatenate([table.files + offset for table, offset in zip(tables, offsets, strict=False)]),
        np.concatenate([table.lines for table in tables]),
        any(table.semicolons for table in tables),
    )


def _answer(text: str) -> object:
    folded = " ".join(text.casefold().split())
    if folded in ("true", "false"):
        return float(folded == "true")
    # `007` is a code, not the number 7.
    return float(folded) if re.fullmatch(r"[+-]?(0|[1-9]\d{0,14})(\.\d*)?", folded, re.ASCII) else folded


def same_answers(said: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Flag the rows where two columns of text agree, apart from case, spacing and the spelling of a number."""
    meaning = {text: _answer(text) for text in {*said, *truth}}
    return np.array([meaning[a] == meaning[b] for a, b in zip(said, truth, strict=True)])
