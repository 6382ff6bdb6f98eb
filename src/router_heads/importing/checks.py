"""Warnings about a pair that is valid but may mislead. They read no test outcome."""

from collections.abc import Mapping

import numpy as np

from router_heads.importing.arrays import Picked, row_hashes
from router_heads.pairs.writing import SplitData, outcomes_of
from router_heads.protocol.outcomes import HARM, RESCUE

FEWEST_CASES = 20
SHIFT, SHIFT_Z = 0.05, 3.0
SAMPLE_ROWS = 20_000


def escalation_warning(dropped: int) -> str:
    return (
        f"{dropped:,} rows without the large model's outcome were dropped. If the large model answered only the rows "
        "that were escalated, the rest are no fair sample, and every figure and threshold from this pair is biased."
    )


def pair_warnings(splits: Mapping[str, SplitData]) -> list[str]:
    states = {name: outcomes_of(splits[name].rows).states for name in ("train", "validation")}
    warnings = []
    for name, q in states.items():
        rescues, harms = (q[:, RESCUE] > 0).sum(), (q[:, HARM] > 0).sum()
        if min(rescues, harms) < FEWEST_CASES:
            warnings.append(
                f"The {name} split has {rescues} rescue(s) and {harms} harm(s): too few to choose a threshold reliably "
                f"(aim for {FEWEST_CASES} of each)."
            )
    train, validation = (q[:, 0] + q[:, HARM] for q in states.values())
    error = np.sqrt(train.var() / len(train) + validation.var() / len(validation))
    if abs(train.mean() - validation.mean()) > max(SHIFT, SHIFT_Z * error):
        warnings.append(
            f"The small model is right on {train.mean():.1%} of train and {validation.mean():.1%} of validation. If it "
            "was trained on one of them, thresholds will call another share of new inputs than they promise."
        )
    data = splits["train"]
    sample = data.rows.index.to_numpy()[:SAMPLE_ROWS]
    for branch in [name for name in ("text", "image", "features", "hidden") if name in data.features]:
        distinct = len(np.unique(row_hashes(Picked(data.features[branch], sample))))
        if distinct < len(sample) / 2:
            warnings.append(
                f"Only {distinct:,} of {len(sample):,} training rows have distinct {branch} features, so a router "
                "cannot tell most rows apart by them. If the rows differ by an image, add it with --image."
            )
    return warnings
