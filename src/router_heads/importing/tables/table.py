"""A user's table. It knows where each row came from, so that every refusal names the file, row and column."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from router_heads.errors import InputError, listing
from router_heads.importing.tables.cells import (
    AMBIGUOUS,
    BLANKS,
    TRUTHS,
    bare_number,
    cell_text,
    name_key,
    parse_number,
)
from router_heads.protocol.branches import spelling_key

_WHOLE = re.compile(r"(\d+(\.0+)?)?")
MAX_COLUMNS = 20_000
MAX_CELLS = 2_000_000_000


def require_size(source: object, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{source} has {rows:,} rows and {columns:,} columns; the limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_CELLS:,} cells."
        )


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    sources: tuple[str, ...]
    files: np.ndarray  # each row's position in `sources`
    lines: np.ndarray  # each row's number in its file, as an editor or a spreadsheet shows it
    semicolons: bool = False

    @classmethod
    def of(cls, frame: pd.DataFrame, source: str, lines: Iterable[int], semicolons: bool = False) -> "Table":
        require_size(source, *frame.shape)
        if frame.empty:
            raise InputError(f"{source} has no rows of data.")
        frame = frame.reset_index(drop=True).set_axis([cell_text(name) for name in frame.columns], axis=1)
        return cls(frame, (source,), np.zeros(len(frame), np.int32), np.fromiter(lines, np.int64), semicolons)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def source(self) -> str:
        return self.sources[0] + (f" and {len(self.sources) - 1} more files" if len(self.sources) > 1 else "")

    @cached_property
    def columns(self) -> list[str]:
        return [name for name in self.frame.columns if name]

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.columns:
            found.setdefault(name_key(name), []).append(name)
        return found

    def take(self, rows: np.ndarray) -> "Table":
        frame = self.frame.iloc[rows].reset_index(drop=True)
        return replace(self, frame=frame, files=self.files[rows], lines=self.lines[rows])

    def with_column(self, name: str, values: Sequence[object] | np.ndarray) -> "Table":
        return replace(self, frame=self.frame.assign(**{name: values}))

    def place(self, row: int, column: str | None = None) -> str:
        return f"{self.sources[self.files[row]]}, row {self.lines[row]}" + (f", column {column!r}" if column else "")

    def find(self, *names: str) -> str | None:
        """The table's own spelling of the first of `names` that it has."""
        for name in names:
            alike = self._by_key.get(name_key(name), [])
            found = [column for column in alike if column == name] or alike
            if len(found) > 1:
                raise InputError(f"{self.source} has more than one column called {name!r}. Rename all but one.")
            if found:
                return found[0]
        return None

    def require(self, name: str) -> str:
        if (found := self.find(name)) is None:
            raise InputError(f"{self.source} has no column {name!r}. Its columns are {listing(self.columns, 30)}.")
        return found

    def texts(self, name: str) -> np.ndarray:
        column = self.frame[self.require(name)]
        values = column.astype(object).where(column.notna(), None).tolist()
        return np.array([cell_text(value) for value in values], dtype=object)

    def names(self, name: str) -> np.ndarray:
        """Texts that name a class of rows. Those with one `spelling_key` take their most common spelling."""
        counts, usual = Counter(texts := self.texts(name)), dict[str, str]()
        spelt = {
            text: usual.setdefault(spelling_key(text), text) for text in sorted(counts, key=lambda t: (-counts[t], t))
        }
        return np.array([spelt[text] for text in texts], dtype=object)

    def ids(self, name: str) -> np.ndarray:
        """Texts that identify rows. A column of whole numbers may have been saved as floats: `7.0` is then `7`."""
        texts = self.texts(name)
        if all(_WHOLE.fullmatch(text) for text in texts):
            return np.array([unicodedata.normalize("NFKC", text.partition(".")[0]) for text in texts], dtype=object)
        return texts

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
        """The column as float64 and a mask of cells that are no number. Those and blank cells are NaN."""
        column = self.frame[name := self.require(name)]
        if pd.api.types.is_numeric_dtype(column):
            return column.to_numpy(np.float64, na_value=np.nan), np.zeros(len(self), dtype=bool)
        codes, uniques = pd.factorize(self.texts(name))
        if not self.semicolons and not any("_" in text for text in uniques):
            with suppress(ValueError):
                return uniques.astype(np.float64)[codes], np.zeros(len(self), dtype=bool)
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
        row, others = int(rows.argmax()), int(rows.sum()) - 1
        value = self.take(np.array([row])).texts(name)[0]
        more = f" ({others:,} more {'row is' if others == 1 else 'rows are'} like it)" if others else ""
        return f"{self.place(row, self.require(name))}: {listing([value]) if value else 'a blank cell'} {rule}{more}."

    def numbers(self, name: str, *, blank: bool = False) -> np.ndarray:
        values, unreadable = self.parse(name)
        self.refuse(unreadable | np.isinf(values) | (np.isnan(values) & (not blank)), name, "is not a finite number")
        return values

    def outcomes(self, name: str) -> np.ndarray:
        """Correctness in 0-1; NaN where the cell is blank or says something else."""
        values, _ = self.parse(name, words=True)
        return np.where((values >= 0) & (values <= 1), values, np.nan)

    def strict_outcomes(self, name: str) -> np.ndarray:
        self.refuse(np.isnan(values := self.outcomes(name)), name, NOT_AN_OUTCOME)
        return values

    def labels(self, name: str, read: Callable[["Table", str], np.ndarray] = texts) -> np.ndarray:
        """Texts, or `names` or `ids`, none of them blank."""
        self.refuse((values := read(self, name)) == "", name, "is not allowed here")
        return values

    def vectors(self, name: str) -> np.ndarray:
        """`(rows, width)` from a column whose cells are lists of numbers, or numbers."""
        cells = self.frame[self.require(name)].tolist()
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
    """One table from several, their columns matched by name."""
    if len(tables) == 1:
        return tables[0]
    spelling: dict[str, str] = {}
    frames = []
    for table in tables:
        names = {name: spelling.setdefault(name_key(name), name) for name in map(table.require, table.columns)}
        if len(set(names.values())) < len(names):
            raise InputError(f"{table.source} has columns whose names differ only in case or spacing.")
        frames.append(table.frame[list(names)].rename(columns=names))
    offsets = np.cumsum([0] + [len(table.sources) for table in tables])
    return Table(
        pd.concat(frames, ignore_index=True),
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
    """Whether two columns of text agree, apart from case, spacing and the spelling of a number."""
    meaning = {text: _answer(text) for text in {*said, *truth}}
    return np.array([meaning[a] == meaning[b] for a, b in zip(said, truth, strict=True)])
