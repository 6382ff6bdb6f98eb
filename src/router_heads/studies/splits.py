"""A study over several splits of the same rows. Each is selected and tested apart, and this joins their figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import permutations

import numpy as np
import pandas as pd

from router_heads.data.pool import Dataset, Resplit
from router_heads.protocol.selection import Spread
from router_heads.protocol.uncertainty import over_splits

STORED = "stored split"
RANDOM = "random splits"
UNSEEN = "unseen categories"
_ALL = ""  # in place of a pair's or a pool's name, for the mean over all


@dataclass(frozen=True)
class SplitFigures:
    """The figures from the evaluation of one split."""

    figure: str  # the name of the figure that methods are compared by, such as `test_fixed_aiq`
    selected: str | None
    datasets: Sequence[Dataset]  # its pairs or pools
    figures: dict[tuple[str, str], float]  # by pair or pool and method: the mean over seeds

    @property
    def resplit(self) -> Resplit | None:
        return self.datasets[0].address.resplit

    @property
    def kind(self) -> str:
        """The kind of the split: `STORED`, `RANDOM` or `UNSEEN`."""
        if self.resplit is None:
            return STORED
        return UNSEEN if self.resplit.hold_out else RANDOM


@dataclass(frozen=True)
class SplitMean:
    """One method's mean and SD over the splits of one kind."""

    splits: str  # their kind
    pair: str | None  # or pool; None for the mean over all
    method: str
    count: int  # how many splits have the method
    selected: int  # how many of those selected it
    mean: float
    sd: float


@dataclass(frozen=True)
class SplitDifference:
    """The mean difference of two methods over the splits of one kind. Its 95% interval is NaN for a single split."""

    splits: str
    pair: str | None
    method: str
    against: str
    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class OverSplits:
    """The figures of a study over all its splits."""

    figure: str  # the name of the figure that is compared, such as `test_fixed_aiq`
    compared_with: str  # in the tables: the objective that the most splits select, or else the last method
    means: list[SplitMean]
    differences: list[SplitDifference]  # of every two methods
    by_split: list[dict[str, object]]
    notes: list[str]

    def tables(self) -> dict[str, pd.DataFrame]:
        columns = [spec.name for spec in fields(SplitDifference)]
        return {
            "by_split": pd.DataFrame(self.by_split),
            "means": pd.DataFrame(map(asdict, self.means)),
            "differences": pd.DataFrame(map(asdict, self.differences), columns=columns),
        }


def _without_repeats(results: Sequence[SplitFigures], name: str) -> list[int]:
    """Return the positions of the splits that have this pair or pool, except those that repeat an earlier one."""
    first_position: dict[str, int] = {}
    for position, result in enumerate(results):
        for dataset in result.datasets:
            if dataset.name == name:
                first_position.setdefault(dataset.fingerprint, position)
    return list(first_position.values())


def _by_split(results: Sequence[SplitFigures], notes: list[str]) -> dict[str, pd.DataFrame]:
    """Return a table of splits by methods for each pair or pool, and for their mean, in which tasks count equally.

    A pair or pool that lacks some of the splits, or repeats one, adds a message to `notes`.
    """
    tasks = {dataset.name: str(dataset.about.task) for result in results for dataset in result.datasets}
    figures = pd.DataFrame([result.figures for result in results])
    figures.columns = pd.MultiIndex.from_tuples(figures.columns)
    tables = {}
    for name in tasks:
        distinct = _without_repeats(results, name)
        if len(distinct) < len(results):
            notes.append(f"{name} has {len(distinct)} different splits among the {len(results)} of {results[0].kind}.")
        tables[name] = figures[name].loc[distinct]
    by_task = [
        [table for name, table in tables.items() if tasks[name] == task] for task in dict.fromkeys(tasks.values())
    ]
    overall = sum(sum(task_tables) / len(task_tables) for task_tables in by_task) / len(by_task)
    assert isinstance(overall, pd.DataFrame)
    return {_ALL: overall[list(dict.fromkeys(figures.columns.get_level_values(1)))], **tables}


def _test_per_train(results: Sequence[SplitFigures], name: str) -> float:
    """Return the mean number of test rows for each training row, of one pair or pool or of `_ALL`."""
    sizes = [dataset.sizes for result in results for dataset in result.datasets if name in (_ALL, dataset.name)]
    return float(np.mean([split_sizes["test"] / split_sizes["train"] for split_sizes in sizes]))


def _differences(results: Sequence[SplitFigures], name: str, table: pd.DataFrame) -> Iterator[SplitDifference]:
    """Yield the difference of every method from every other, over the splits that have both."""
    test_per_train = _test_per_train(results, name)
    for method, against in permutations(table.columns, 2):
        gaps = (table[method] - table[against]).dropna()
        if len(gaps):
            gap = over_splits(gaps.to_numpy(), test_per_train)
            yield SplitDifference(results[0].kind, name or None, method, against, gap.value, gap.low, gap.high)


def joined_splits(results: Sequence[SplitFigures]) -> OverSplits:
    """Return the means and the differences over the splits of each kind. A method counts in the splits that have it."""
    figure = results[0].figure
    means = []
    differences: list[SplitDifference] = []
    notes: list[str] = []
    for kind in dict.fromkeys(result.kind for result in results):
        same_kind = [result for result in results if result.kind == kind]
        for name, table in _by_split(same_kind, notes).items():
            differences += _differences(same_kind, name, table)
            for method, column in table.items():
                values = column.dropna()
                selected = sum(same_kind[position].selected == method for position in values.index)
                if len(values):
                    means.append(SplitMean(kind, name or None, str(method), len(values), selected, *Spread.of(values)))
    by_split: list[dict[str, object]] = [
        {"splits": result.kind, "split_seed": result.resplit and result.resplit.seed, "pair": name, "method": method}
        | {"selected": method == result.selected, figure: value}
        for result in results
        for (name, method), value in result.figures.items()
    ]
    ((most_selected, _),) = Counter(result.selected for result in results).most_common(1)
    return OverSplits(figure, most_selected or means[-1].method, means, differences, by_split, notes)
