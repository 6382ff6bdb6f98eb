"""Audits of invented traffic, read after every hundred requests: how often they err, and how soon they see a fall."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.markdown import print_table
from router_heads.protocol.sequential import Stream
from router_heads.storage.lines import CONTROL_ARM, PLAN_ARM
from router_heads.traffic.auditing.findings import costs_more, quality_units
from router_heads.traffic.auditing.requests import requests_frame

LIMIT = -0.01
READ_EVERY = 100
REQUESTS = 50_000
DIFFERING = (
    0.12  # the share of the requests on which the two outcomes differ, while the plan is as good as the reference
)
GOOD_PERIOD = 50_000
Traffic = Callable[[np.ndarray, np.random.Generator], pd.DataFrame]  # from each request's true loss


def _paired(differences: np.ndarray, conversations: np.ndarray | None = None) -> pd.DataFrame:
    names = np.arange(len(differences)) if conversations is None else conversations
    return requests_frame(
        conversation=names, model="cheap", outcome=differences.clip(0), reference_outcome=(-differences).clip(0)
    )


def _differences(losses: np.ndarray, lots: np.ndarray, wins: float = DIFFERING / 2) -> np.ndarray:
    return (lots > 1 - wins).astype(float) - (lots < wins + losses)


def right_or_wrong(losses: np.ndarray, generator: np.random.Generator) -> pd.DataFrame:
    return _paired(_differences(losses, generator.random(len(losses))))


def never_better(losses: np.ndarray, generator: np.random.Generator) -> pd.DataFrame:
    return _paired(_differences(losses, generator.random(len(losses)), wins=0))


def graded(losses: np.ndarray, generator: np.random.Generator) -> pd.DataFrame:
    return _paired(generator.uniform(-0.4, 0.4, len(losses)) - losses)


def conversations(losses: np.ndarray, generator: np.random.Generator) -> pd.DataFrame:
    """They have five turns on average, and half of the turns go as their conversation does."""
    names = np.cumsum(generator.random(len(losses)) < 0.2)
    of_conversation, of_turn, follows = generator.random((3, len(losses) + 1))
    lots = np.where(follows[1:] < 0.5, of_conversation[names], of_turn[1:])
    return _paired(_differences(losses, lots), names)


def half_graded(losses: np.ndarray, generator: np.random.Generator) -> pd.DataFrame:
    """Answers that agree need no grade, and half of the others lack theirs."""
    requests = right_or_wrong(losses, generator)
    agrees = requests["outcome"] == requests["reference_outcome"]
    return requests.assign(agrees=agrees, outcome=requests["outcome"].where(generator.random(len(losses)) < 0.5))


def failing_shadow(losses: np.ndarray, generator: np.random.Generator) -> pd.DataFrame:
    """The reference itself answers a third of the requests. For a fifth of the others, the shadow's call fails."""
    is_reference = generator.random(len(losses)) < 1 / 3
    requests = right_or_wrong(1.5 * losses, generator)
    has_answers = is_reference | (generator.random(len(losses)) < 0.8)
    return requests.assign(
        is_reference=is_reference,
        has_answers=has_answers,
        agrees=has_answers & (requests["outcome"] == requests["reference_outcome"]),
        reference_outcome=requests["reference_outcome"].where(has_answers),
    )


def feedback(losses: np.ndarray, generator: np.random.Generator) -> pd.DataFrame:
    """Half of the requests follow the plan, all get feedback, and the reference is right on 85%."""
    is_of_plan = generator.random(len(losses)) < 0.5
    return requests_frame(
        conversation=np.arange(len(losses)),
        is_drawn=False,
        arm=np.where(is_of_plan, PLAN_ARM, CONTROL_ARM),
        feedback=(generator.random(len(losses)) < 0.85 - is_of_plan * losses).astype(float),
    )


SCENES: dict[str, Traffic] = {
    "Right or wrong, 12% differ": right_or_wrong,
    "The plan is never better": never_better,
    "Graded outcomes": graded,
    "Conversations of five turns": conversations,
    "Half of the grades are missing": half_graded,
    "A fifth of the shadow's calls fail": failing_shadow,
    "Feedback on a canary of 50%": feedback,
}


def first_statuses(requests: pd.DataFrame) -> tuple[float, float]:
    """Return the number of requests at the first reading that says `holds`, and `broken`; infinity for none.

    It reads the stream as `audit` does, but at all readings at once.
    """
    units = quality_units(requests)[1]
    stream = Stream(units["difference"].to_numpy(float), units["size"].to_numpy(float))
    readings = np.arange(READ_EVERY, len(requests) + 1, READ_EVERY)
    counts = np.searchsorted(units["last"], readings).clip(1)
    totals = stream.totals(counts)
    fall = stream.first_fall(LIMIT)
    is_broken = totals.mirrored().shows_above(-LIMIT) | (counts > (fall.alarm if fall else np.inf))
    holds = totals.shows_above(LIMIT) & ~is_broken
    return np.min(np.where(holds, readings, np.inf)), np.min(np.where(is_broken, readings, np.inf))


def _runs(scene: Traffic, losses: np.ndarray, runs: int) -> np.ndarray:
    return np.array([first_statuses(scene(losses, np.random.default_rng(run))) for run in range(runs)]).T


def _median(requests: np.ndarray) -> str:
    median = np.median(requests)
    return f"{round(median, -2):,.0f}" if np.isfinite(median) else f"over {REQUESTS:,}"


def _row(scene: Traffic, runs: int) -> list[str]:
    holds, broken = _runs(scene, np.full(REQUESTS, -LIMIT), runs)
    cells = [f"{np.isfinite(holds).mean():.1%}", f"{np.isfinite(broken).mean():.1%}"]
    fewer = runs // 5
    cells.append(_median(_runs(scene, np.zeros(REQUESTS), fewer)[0]))
    for good in (0, GOOD_PERIOD):
        for fall in (0.05, 0.15):
            losses = np.append(np.zeros(good), np.full(REQUESTS, fall))
            cells.append(_median(_runs(scene, losses, fewer)[1] - good))
    return cells


def _wrongly_costs_more(spread: float, runs: int) -> str:
    """The plan costs as much as the reference. It usually costs more, and the reference has the rare huge calls."""
    wrong = 0
    for run in range(runs):
        reference = np.random.default_rng(run).lognormal(-(spread**2) / 2, spread, 5000)
        costs = np.column_stack([np.ones(len(reference)), reference])
        wrong += any(costs_more(costs[:count]) for count in range(READ_EVERY, len(costs) + 1, READ_EVERY))
    return f"{wrong / runs:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    args = parser.parse_args()
    falls = ["A fall of 5", "Of 15", f"Of 5, after {GOOD_PERIOD:,} good ones", "Of 15, after those"]
    header = ["Traffic", "Wrongly `holds`", "Wrongly `broken`", "To `holds`, with no loss", *falls]
    print_table(header, ([name, *_row(scene, args.runs)] for name, scene in SCENES.items()))
    rows = ([f"{spread:g}", _wrongly_costs_more(spread, args.runs)] for spread in (0.5, 1, 2))
    print_table(["SD of the logarithm of the reference's cost", "Wrongly said to cost more"], rows)


if __name__ == "__main__":
    main()
