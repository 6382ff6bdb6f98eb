"""The plan that asks models in turn, and goes on while a score says that the answer so far is not good enough."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from router_heads.errors import InputError
from router_heads.plans.known import LOT, Known
from router_heads.plans.plan import DONE, SHARES, Plan, Refitted, Trials
from router_heads.plans.predictor import FittedPredictor, Qualities
from router_heads.storage.progress import with_progress

if TYPE_CHECKING:
    from router_heads.plans.out_of_fold import OutOfFold

ALWAYS = -1e9  # a cut-off below every score
# For three models, the shares of the inputs at the first and at the second stage that go on.
FIRST_SHARES = np.array([0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1.0])
SECOND_SHARES = np.array([0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7])
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Cascade(Plan):
    """Call two or three models in turn. After each but the last, go on if the score is above that stage's cut-off."""

    kind = "cascade"
    rank = 40
    model_counts = (2, 3)
    sign = " → "
    legend = "A → B: B when A is unsure."

    cut_offs: list[float]
    breaks_ties: bool = False  # whether the input's lot, a number from a hash of it, decides among equal scores

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.cut_offs) != len(self.models) - 1:
            raise InputError(f"A cascade of {len(self.models)} models cannot have {len(self.cut_offs)} cut-offs.")

    @property
    def words(self) -> str:
        if len(self.models) == 2:
            return "Ask {} first and {} when it is unsure".format(*self.models)
        if self.cut_offs[0] == ALWAYS:
            return "Ask {} and {}, and {} when they are unsure".format(*self.models)
        return "Ask {} first, {} when it is unsure, and {} when still unsure".format(*self.models)

    @property
    def answers_read(self) -> list[str]:
        return self.models[:-1]

    @property
    def stages(self) -> list[list[str]]:
        return [self.models[:count] for count in range(1, len(self.models))]

    @property
    def reads_lot(self) -> bool:
        return self.breaks_ties

    def later_calls(self, predictor: FittedPredictor, known: Known) -> np.ndarray:
        stage = len(known.called)
        latest = known.called[-1]
        last = self.models[-1]
        lots = known.inputs[LOT] if self.breaks_ties else 0
        scores = _scores(predictor.qualities(known), latest, last, predictor.costs[last].relative(known), lots)
        return np.where(scores > self.cut_offs[stage - 1], stage, DONE)

    @classmethod
    def candidates(cls, out_of_fold: "OutOfFold") -> Iterator[Trials]:
        """Yield the cascades of every two and every three models whose stages can be predicted.

        A candidate is the share of the inputs that go on at each stage. Refitting turns those into cut-offs.
        """
        for first, last in combinations(out_of_fold.rows.models, 2):
            if (first,) in out_of_fold.predicted:
                yield _two_models(out_of_fold, first, last)
        for first, second, last in with_progress(list(combinations(out_of_fold.rows.models, 3)), "Trying cascades"):
            if (first, second) in out_of_fold.predicted:
                yield _three_models(out_of_fold, first, second, last)


def _scores(predicted: Qualities, latest: str, last: str, relative_cost: np.ndarray, lots: ArrayLike) -> np.ndarray:
    """Return what going on would gain for its cost, by the predicted quality of this answer and the last model's."""
    return np.asarray((predicted[last] - predicted[latest]) / relative_cost + _TIE_BREAK * np.asarray(lots))


def _unjudged(out_of_fold: "OutOfFold", model: str) -> np.ndarray:
    """Flag the rows that go from this model straight to the last one, for want of a log-probability."""
    predictor = out_of_fold.predictor
    flags = predictor.must_escalate(predictor.answers[model].reads, out_of_fold.rows.answers[model])
    return np.broadcast_to(flags, len(out_of_fold.rows))


def _going_on(
    out_of_fold: "OutOfFold", called: list[str], last: str, reached: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Flag the rows that go on from a stage, for each of the `shares`, as `(shares, rows)`.

    They have the highest scores among the rows that `reached` the stage and can be judged.
    """
    reached = reached & ~_unjudged(out_of_fold, called[-1])
    predicted = out_of_fold.predicted[tuple(called)]
    scores = _scores(predicted, called[-1], last, out_of_fold.relative_costs[last], out_of_fold.rows.inputs[LOT])
    if not reached.any():
        return np.zeros((len(shares), len(scores)), dtype=bool)
    cut_offs = np.where(shares < 1, np.quantile(scores[reached], 1 - shares, method="lower"), -np.inf)
    return np.asarray(reached & (scores > cut_offs[:, None]))


def _trials(
    out_of_fold: "OutOfFold", models: list[str], shares: Sequence[Sequence[float]], *reached: np.ndarray
) -> Trials:
    """Return the trials of one cascade for each entry of `shares`, which has a share for each stage.

    `reached` has flags `(candidates, rows)` for each model after the first.
    """
    refits = [partial(_refitted, out_of_fold, models, stage_shares) for stage_shares in shares]
    example = Cascade(models, [ALWAYS] * (len(models) - 1))
    return Trials(example, refits, *out_of_fold.calls_in_turn(models, *reached))


def _two_models(out_of_fold: "OutOfFold", first: str, last: str) -> Trials:
    """Return the trials of a cascade of two models, one for each of `SHARES`."""
    every_row = np.ones(len(out_of_fold.rows), dtype=bool)
    reach_last = _going_on(out_of_fold, [first], last, every_row, SHARES) | _unjudged(out_of_fold, first)
    return _trials(out_of_fold, [first, last], SHARES[:, None].tolist(), reach_last)


def _three_models(out_of_fold: "OutOfFold", first: str, second: str, last: str) -> Trials:
    """Return the trials of a cascade of three models, one for each pair of a first and a second share."""
    every_row = np.ones(len(out_of_fold.rows), dtype=bool)
    reach_second = _going_on(out_of_fold, [first], last, every_row, FIRST_SHARES)
    reach_last = np.vstack(
        [_going_on(out_of_fold, [first, second], last, reached, SECOND_SHARES) for reached in reach_second]
    )
    reach_second = reach_second.repeat(len(SECOND_SHARES), axis=0)
    reach_last |= _unjudged(out_of_fold, first) | (reach_second & _unjudged(out_of_fold, second))
    shares = list(product(FIRST_SHARES.tolist(), SECOND_SHARES.tolist()))
    return _trials(out_of_fold, [first, second, last], shares, reach_second, reach_last)


def _cut_off(scores: np.ndarray, share: float) -> float:
    """Return a value that about this share of the scores exceed. It lies between two, where round-off is harmless."""
    if share >= 1 or not len(scores):
        return ALWAYS
    distinct = np.unique(scores)
    below = np.searchsorted(distinct, np.quantile(scores, 1 - share, method="lower"))
    if below + 1 == len(distinct):
        return float(distinct[below] - 1e-9)
    return float(distinct[below : below + 2].mean())


def _with_cut_offs(
    out_of_fold: "OutOfFold", models: list[str], shares: Sequence[float], *, breaks_ties: bool
) -> Refitted:
    """Return the cascade whose cut-offs send these shares on at each stage, by the refitted predictor's scores."""
    last = models[-1]
    lots = out_of_fold.rows.inputs[LOT] if breaks_ties else 0
    reached = np.ones(len(out_of_fold.rows), dtype=bool)
    unjudged = np.zeros(len(out_of_fold.rows), dtype=bool)
    cut_offs = []
    for stage, share in enumerate(shares, 1):
        called = tuple(models[:stage])
        unjudged |= reached & _unjudged(out_of_fold, called[-1])
        reached &= ~unjudged
        scores = _scores(out_of_fold.refitted[called], called[-1], last, out_of_fold.relative_costs[last], lots)
        cut_offs.append(_cut_off(scores[reached], share))
        reached &= scores > cut_offs[-1]
    return Refitted(Cascade(models, cut_offs, breaks_ties), float((reached | unjudged).mean()))


def _refitted(out_of_fold: "OutOfFold", models: list[str], shares: Sequence[float]) -> Refitted:
    """Return the cascade that sends these shares on. It breaks ties by lot only where that changes the shares."""
    plain = _with_cut_offs(out_of_fold, models, shares, breaks_ties=False)
    by_lot = _with_cut_offs(out_of_fold, models, shares, breaks_ties=True)
    return plain if plain.last_share == by_lot.last_share else by_lot
