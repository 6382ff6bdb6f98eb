"""Warnings about a pair or pool that is valid but may mislead. Those that compare splits read no test outcome."""

from collections.abc import Mapping, Sequence

import numpy as np

from router_heads.errors import listing
from router_heads.features.rows import Picked
from router_heads.importing.inputs.arrays import row_hashes
from router_heads.importing.logs.metrics import says_no_outcome
from router_heads.importing.long.table import LongTable
from router_heads.importing.settings import ImportSettings
from router_heads.pairs.writing import SplitData, outcomes_of
from router_heads.protocol.outcomes import FEWEST_CASES, HARM, Outcomes, case_counts, scarcity_warnings

SHIFT = 0.05
SHIFT_Z = 3.0
SAMPLE_ROWS = 20_000


def judge_warnings(long: LongTable) -> list[str]:
    """`grade` names its judge in `graded_by`."""
    ways = {way for table in long.tables if table.find("graded_by") for way in table.texts("graded_by")}
    judges = sorted(way.removeprefix("judge ") for way in ways if way.startswith("judge "))
    if not judges:
        return []
    warning = f"The outcomes are model-labelled, by {listing(judges)}, so quality here is that judge's opinion."
    if any(model.name in judges for model in long.models):
        warning += " It graded its own answers too, and may favour them."
    return [warning]


def escalation_warning(dropped: int) -> str:
    return (
        f"{dropped:,} rows without the large model's outcome were dropped. If the large model answered only the rows "
        "that were escalated, the rest are no fair sample, and every figure and threshold from this pair is biased."
    )


def totals_warnings(outcomes: np.ndarray) -> list[str]:
    """`outcomes` are `(rows, columns)`, with NaN where one is missing."""
    graded = int(((outcomes > 0) & (outcomes < 1)).any(axis=1).sum())
    if not 0 < graded <= 2:
        return []
    return [f"{graded} rows have graded outcomes and all others 0 or 1. Is one a row of totals?"]


def extreme_warnings(outcomes: Mapping[str, np.ndarray], *, from_labels: bool) -> list[str]:
    """Warn of models that score 0% or 100%. `outcomes` is keyed by the words that name each, and may hold NaN."""
    never = " or ".join(model for model, values in outcomes.items() if np.nanmax(values) == 0)
    always = " or ".join(model for model, values in outcomes.items() if np.nanmin(values) == 1)
    warnings = []
    if never and from_labels:
        warnings.append(
            f"No prediction of {never} equals its label. Are both written alike? --label compares whole texts; for a "
            "result that stands in a sentence, use `router-heads grade` with --reference."
        )
    elif never:
        warnings.append(
            f"No answer of {never} is right: a score of 0%. Does the column hold outcomes? If the answers are not "
            "graded yet, `router-heads grade` does that."
        )
    if always:
        question = "Is the label read as the prediction?" if from_labels else "Does the column hold outcomes?"
        warnings.append(f"No answer of {always} is wrong: a score of 100%. {question}")
    return warnings


def guessed_column_warnings(long: LongTable, settings: ImportSettings) -> list[str]:
    """Warn of columns that were taken for outcomes unasked, though they are named as something else."""
    if settings.outcome or settings.label:
        return []
    is_wide_named = bool(settings.small or settings.models)
    guessed = [model for model in long.models if model.log.is_plain and not (model.is_wide and is_wide_named)]
    columns = dict.fromkeys(column for model in guessed for column in model.outcomes if says_no_outcome(column))
    if not columns:
        return []
    return [
        f"{listing(columns)} is read as an outcome, but is named like a setting, a number or a count. Name the "
        "outcomes with --outcome, --models, or --small and --large. If the log has none, `router-heads grade` adds "
        "them."
    ]


def _small_test_warnings(known: Mapping[str, Outcomes], test_rows: int) -> list[str]:
    """From the rates in train and validation, which have warnings of their own if they are short of cases."""
    counts = np.array([case_counts(outcomes) for outcomes in known.values()])
    expected = counts.sum(axis=0).min() * test_rows / sum(map(len, known.values()))
    if counts.min() < FEWEST_CASES or expected >= FEWEST_CASES:
        return []
    rarest = {0: "a rescue", 1: "a harm"}.get(int(counts.sum(axis=0).argmin()), "its rarest event")
    return [
        f"At the rates of train and validation, the test split has only about {expected:.0f} row(s) with "
        f"{rarest}: too few to judge a router reliably (aim for {FEWEST_CASES})."
    ]


def pair_warnings(splits: Mapping[str, SplitData], events: Sequence[str]) -> list[str]:
    known = {name: outcomes_of(splits[name].rows) for name in ("train", "validation")}
    warnings = [text for name, outcomes in known.items() for text in scarcity_warnings(name, outcomes, events)]
    warnings += _small_test_warnings(known, len(splits["test"].rows))
    states = {name: outcomes.states for name, outcomes in known.items()}
    train, validation = (q[:, 0] + q[:, HARM] for q in states.values())
    error = np.sqrt(train.var() / len(train) + validation.var() / len(validation))
    if abs(train.mean() - validation.mean()) > max(SHIFT, SHIFT_Z * error):
        warnings.append(
            f"The small model is right on {train.mean():.1%} of train and {validation.mean():.1%} of validation. If it "
            "was trained on one of them, thresholds will call another share of new inputs than they promise."
        )
    return warnings + feature_warnings(splits["train"])


def feature_warnings(data: SplitData) -> list[str]:
    warnings = []
    sample = data.rows.index.to_numpy()[:SAMPLE_ROWS]
    for branch in [name for name in ("text", "image", "features", "hidden") if name in data.features]:
        distinct = len(np.unique(row_hashes(Picked(data.features[branch], sample))))
        if distinct < len(sample) / 2:
            warnings.append(
                f"Only {distinct:,} of {len(sample):,} training rows have distinct {branch} features, so a router "
                "cannot tell most rows apart by them. If the rows differ by an image, add it with --image."
            )
    return warnings
