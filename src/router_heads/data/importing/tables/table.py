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
    """Refuse a table with more columns or cells than the limits allow."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{source} has {rows:,} rows and {columns:,} columns; the limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_CELLS:,} cells."
        )


def _as_json(cell: Any) -> Any:
    """Return a cell in JSON's own types, with bytes as base64."""
    return base64.b64encode(cell).decode() if isinstance(cell, bytes) else plain(cell)


@dataclass(frozen=True)
class Table:
    """Named columns, with the file and line of each row.

    A column is found by its name, whatever the case and spacing, or by a dotted path into its cells.
    """

    named: Sequence[tuple[str, Column]]
    sources: tuple[str, ...]
    files: np.ndarray  # each row's position in `sources`
    lines: np.ndarray  # each row's number in its file, as an editor or a spreadsheet shows it
    semicolons: bool = False  # the file is separated by semicolons, so a comma is likely the decimal mark

    @classmethod
    def of(
        cls, columns: Sequence[tuple[Any, Column]], source: str, lines: Iterable[int], semicolons: bool = False
    ) -> "Table":
        """Return the table of one source, whose rows have these line numbers. Refuse one that is empty or too large."""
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
        """The first file's name and the number of other files, for messages."""
        return self.sources[0] + (f" and {len(self.sources) - 1} more files" if len(self.sources) > 1 else "")

    @cached_property
    def columns(self) -> list[str]:
        return [name for name, _ in self.named if name]

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        """The column names, grouped by their `name_key`."""
        names_by_key: dict[str, list[str]] = {}
        for name in self.columns:
            names_by_key.setdefault(name_key(name), []).append(name)
        return names_by_key

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        """The columns by their exact names. `find` adds the paths into cells that it has followed."""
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
        """Return the values among a column's first few cells that are not blank."""
        cells = self.column(name).sample(np.arange(min(len(self), _FIRST_CELLS))).values.raw.tolist()
        return [cell for cell in cells if cell is not None and not (isinstance(cell, str) and not cell.strip())]

    def with_column(self, name: str, values: Sequence[Any] | np.ndarray | Column) -> "Table":
        """Return the table with this column last, in place of any column of exactly that name."""
        column = values if isinstance(values, Column) else Column.of(values)
        return replace(self, named=[*(entry for entry in self.named if entry[0] != name), (name, column)])

    def place(self, row: int, column: str | None = None) -> str:
        """Return the file, row and optionally column of a cell, as messages name them."""
        return f"{self.sources[self.files[row]]}, row {self.lines[row]}" + (f", column {column!r}" if column else "")

    def _column_named(self, name: str) -> str | None:
        """Return the column that matches a name, or None. An exact match wins, and several matches are refused."""
        alike = self._by_key.get(name_key(name), [])
        matches = [column for column in alike if column == name] or alike
        if len(matches) > 1:
            raise InputError(f"{self.source} has more than one column called {name!r}. Rename all but one.")
        return matches[0] if matches else None

    def _follow(self, path: str) -> str | None:
        """Add a path such as `choices.0.text` as a column and return it, or return None if it leads nowhere.

        Only the first cells of the column that it starts in are tried.
        """
        if path in self._by_name:
            return path
        steps = path.split(".")
        for cut in range(len(steps) - 1, 0, -1):
            outer = self._column_named(".".join(steps[:cut]))
            read_inner = partial(at_path, steps=steps[cut:])
            if outer and any(read_inner(cell) is not None for cell in self.first_cells(outer)):
                self._by_name[path] = self._by_name[outer].mapped(read_inner)
                return path
        return None

    def find(self, *names: str) -> str | None:
        """Return the first of `names` that the table has, as the table spells it, or None."""
        for name in names:
            column = self._column_named(name) or ("." in name and self._follow(name))
            if column:
                return column
        return None

    def present(self, *names: str) -> list[str]:
        """Return those of `names` that the table has, as the table spells them."""
        return [column for name in names if (column := self.find(name))]

    def has(self, *names: str) -> bool:
        """Tell whether the table has all of these columns."""
        return all(map(self.find, names))

    def require(self, name: str) -> str:
        """Return a column's name as the table spells it, and refuse a name that it lacks."""
        column = self.find(name)
        if column is None:
            raise InputError(f"{self.source} has no column {name!r}. Its columns are {listing(self.columns, 30)}.")
        return column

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
        """Return each cell of a column as text. A blank cell gives an empty text."""
        cells = self.column(name).cells
        return cells.values.texts[cells.codes]

    def texts_or_blank(self, name: str) -> np.ndarray:
        """Return a column's texts, which are all blank if there is no such column."""
        return self.texts(name) if self.find(name) else np.full(len(self), "", dtype=object)

    def names(self, name: str) -> np.ndarray:
        """Return texts that name a class of rows. Those with one `spelling_key` take their most common spelling."""
        texts = self.texts(name)
        counts = Counter(texts)
        commonest_first = sorted(counts, key=lambda text: (-counts[text], text))
        spelling_by_key: dict[str, str] = {}
        spelling_by_text = {text: spelling_by_key.setdefault(spelling_key(text), text) for text in commonest_first}
        return object_array([spelling_by_text[text] for text in texts])

    def ids(self, name: str) -> np.ndarray:
        """Return a column's texts as ids of rows. In a column of whole numbers, `7.0` becomes `7`."""
        cells = self.column(name).cells
        return cells.values.ids[cells.codes]

    def _decimal_mark(self, column: str, bare_texts: list[str], codes: np.ndarray) -> str:
        """Return a column's decimal mark, judged by those of its distinct texts that leave no doubt.

        `1,234` alone could hold either kind of mark, so it is refused unless the other texts settle it. `codes` gives
        each row's position in `bare_texts`.
        """
        clear_texts = [text for text in bare_texts if not AMBIGUOUS.fullmatch(text)]
        has_commas = any(
            text.rfind(",") > text.rfind(".") and parse_number(text, ",") is not None for text in clear_texts
        )
        has_points = any(
            text.rfind(".") > text.rfind(",") and parse_number(text, ".") is not None for text in clear_texts
        )
        doubtful_mark = "." if self.semicolons else ","
        if has_commas == has_points:
            for code, text in enumerate(bare_texts):
                if AMBIGUOUS.fullmatch(text) and (has_commas or doubtful_mark in text):
                    raise InputError(
                        f"{self.place(int((codes == code).argmax()), column)}: {text!r} could hold a decimal or a "
                        "thousands separator. Write numbers with a decimal point and no thousands separator."
                    )
        return "," if has_commas or (self.semicolons and not has_points) else "."

    def parse(self, name: str, *, words: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the column as float64, and a mask of cells that are no number. Those and blank cells are NaN.

        With `words`, such words as "yes" and "wrong" count as 1 and 0.
        """
        name = self.require(name)
        cells = self.column(name).cells
        if cells.values.is_numeric:
            numbers = np.where(cells.codes == BLANK, np.nan, cells.values.raw[cells.codes].astype(np.float64))
            return numbers, np.zeros(len(self), dtype=bool)
        codes, used_codes = pd.factorize(cells.codes)
        uniques = cells.values.texts[used_codes]
        # First try Python's float syntax, which is fast. It would read `1_000` as a number.
        if not self.semicolons and not any("_" in text for text in uniques):
            with suppress(ValueError):
                numbers = np.where(uniques == "", "nan", uniques).astype(np.float64)[codes]
                return numbers, np.zeros(len(self), dtype=bool)
        bare_texts = [bare_number(text) for text in uniques]
        decimal = self._decimal_mark(name, bare_texts, codes)
        word_values = dict.fromkeys(BLANKS, np.nan) | (TRUTHS if words else {})
        values = [word_values[text] if text in word_values else parse_number(text, decimal) for text in bare_texts]
        return np.array(values, dtype=np.float64)[codes], np.array([value is None for value in values])[codes]

    def refuse(self, rows: np.ndarray, name: str, rule: str) -> None:
        """Raise for the first of the flagged rows, if there is one."""
        if rows.any():
            raise InputError(self.complaint(rows, name, rule))

    def complaint(self, rows: np.ndarray, name: str, rule: str) -> str:
        """Return a message with the place and value of the first flagged row, the `rule`, and a count of the others."""
        row = int(rows.argmax())
        other_count = int(rows.sum()) - 1
        value = self.sample(name, np.array([row])).texts(name)[0]
        more = f" ({other_count:,} more {'row is' if other_count == 1 else 'rows are'} like it)" if other_count else ""
        return f"{self.place(row, self.require(name))}: {listing([value]) if value else 'a blank cell'} {rule}{more}."

    def numbers(self, name: str, *, blank: bool = False) -> np.ndarray:
        """Return a column of finite numbers, and refuse any other cell. With `blank`, a blank cell is NaN."""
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
        """Return correctness in 0-1, and refuse a cell that is blank or no outcome."""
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
    columns_by_table = []
    for table in tables:
        columns = {spelling.setdefault(name_key(name), name): table.column(name) for name in table.columns}
        if len(columns) < len(table.columns):
            raise InputError(f"{table.source} has columns whose names differ only in case or spacing.")
        columns_by_table.append(columns)
    sizes = [len(table) for table in tables]
    offsets = np.cumsum([0] + [len(table.sources) for table in tables], dtype=np.int32)
    return Table(
        [
            (name, Column.stacked([columns.get(name) for columns in columns_by_table], sizes))
            for name in spelling.values()
        ],
        tuple(source for table in tables for source in table.sources),
        np.concatenate([table.files + offset for table, offset in zip(tables, offsets, strict=False)]),
        np.concatenate([table.lines for table in tables]),
        any(table.semicolons for table in tables),
    )


def _answer(text: str) -> object:
    """Return what an answer is compared by: a number for a number or true or false, and else its folded text."""
    folded = " ".join(text.casefold().split())
    if folded in ("true", "false"):
        return float(folded == "true")
    # `007` is a code, not the number 7.
    return float(folded) if re.fullmatch(r"[+-]?(0|[1-9]\d{0,14})(\.\d*)?", folded, re.ASCII) else folded


def same_answers(said: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Flag the rows where two columns of text agree, apart from case, spacing and the spelling of a number."""
    normalised = {text: _answer(text) for text in {*said, *truth}}
    return np.array(
        [normalised[answer] == normalised[true_answer] for answer, true_answer in zip(said, truth, strict=True)]
    )
