"""How much of the saving is left with a quarter of the dearest model's outcomes, drawn at random or partly picked."""

import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.markdown import print_table
from benchmarks.public_logs import PRICED, SPLITS, in_work_folder
from router_heads import ImportSettings, SearchSettings, import_pair
from router_heads.data.catalog import find_pool
from router_heads.data.folds import TrainAndValidationRows
from router_heads.plans.choice import Replayer
from router_heads.plans.learning_curve import with_share_of
from router_heads.plans.rows import PoolRows, read_rows
from router_heads.plans.search import best_model, search_rows
from router_heads.plans.stacking import sharing_features

SHARE = 1 / 4


def _cheap_errors(rows: PoolRows, known: PoolRows, model: str) -> np.ndarray:
    """The rows on which the other models are most often wrong, where a call could rescue."""
    return np.asarray(-np.delete(rows.outcomes, rows.models.index(model), axis=1).mean(axis=1))


def _doubt(rows: PoolRows, known: PoolRows, model: str) -> np.ndarray:
    """The rows on which the others' outcomes tell least about this model's."""
    others = np.nan_to_num(np.delete(rows.outcomes, rows.models.index(model), axis=1))
    fitted = LogisticRegression().fit(others[known.fair], known.outcome(model)[known.fair] > 0.5)
    return np.asarray(-np.abs(fitted.decision_function(others)))


def _picked(rows: PoolRows, model: str, draw: int, worth: Callable[[PoolRows, PoolRows, str], np.ndarray]) -> PoolRows:
    """Half of the budget buys a fair sample, and half the rows that are worth most, which train only."""
    known = with_share_of(rows, model, SHARE / 2, draw)
    others = np.flatnonzero(~known.ran([model]))
    picks = others[np.argsort(-worth(rows, known, model)[others], kind="stable")[: int(len(rows) * SHARE / 2)]]
    outcomes = known.outcomes.copy()
    outcomes[picks] = rows.outcomes[picks]
    return replace(known, outcomes=outcomes)


def _ways(rows: PoolRows, model: str, draw: int) -> dict[str, PoolRows]:
    return {
        "All": rows,
        "A random quarter": with_share_of(rows, model, SHARE, draw),
        "A random eighth, and an eighth where the others fail": _picked(rows, model, draw, _cheap_errors),
        "A random eighth, and an eighth where it is least predictable": _picked(rows, model, draw, _doubt),
    }


def _rows(name: str, data: Path) -> Iterator[list[str]]:
    settings = SearchSettings(within=2 if name == "arc" else 1)
    found = defaultdict[str, list[tuple[float, float]]](list)
    for split in range(SPLITS):
        import_pair(data / PRICED[name], f"{name}-{split}", ImportSettings(pool=True, seed=split))
        pool = find_pool(f"{name}-{split}")
        rows = read_rows(pool, TrainAndValidationRows(pool, "open"), ())
        test = pool.open_test(lambda pool: None)
        reference = best_model(rows.take(np.flatnonzero(rows.fair)))
        dearest = max(pool.models, key=lambda model: model.cost or 0).name
        with sharing_features():
            choices = {
                way: search_rows(pool, some, replace(settings, reference=reference), None)
                for way, some in _ways(rows, dearest, split).items()
            }
        for way, stored in choices.items():
            replayer = Replayer.of_split(stored, pool, test)
            replayed = replayer(stored.choice.at(settings.within).plan)
            own = stored.choice.reference
            points = 100 * (replayed.qualities - replayer.rows.outcome(own)).mean()
            found[way].append((points, 1 - replayed.costs.mean() / replayer.rows.cost(own).mean()))
    for way, splits in found.items():
        points, saving = np.mean(splits, axis=0)
        _, spread = np.std(splits, axis=0, ddof=1)
        kept = saving / np.mean(found["All"], axis=0)[1]
        yield [name, way, f"{points:+.1f}", f"{saving:.0%} ± {spread:.0%}", f"{kept:.0%}"]


def main() -> None:
    logging.disable(logging.WARNING)
    with in_work_folder(__doc__, ["mmlu", "triviaqa", "arc"], "outputs/plans-benchmark", "docs/evidence/plans.md") as (
        data,
        logs,
    ):
        rows = (row for name in logs for row in _rows(name, data))
        print_table(["Log", "Labels of the dearest model", "Points", "Saving", "Of the whole saving"], rows)


if __name__ == "__main__":
    main()
