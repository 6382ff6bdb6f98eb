"""Small generated pairs whose rescues and harms can be read off the features."""

from pathlib import Path

import numpy as np
import pandas as pd

from router_heads.data.manifest import Description
from router_heads.data.writing import SplitData, outcome_columns, write_pair
from router_heads.protocol.outcomes import Outcomes

SIZES = {"train": 600, "validation": 300, "calibration": 300, "test": 300}


def planted_split(name, rows, seed, events=0, wide=0):
    """Feature 0 high is a rescue and low a harm, with 5% of outcomes flipped. Confidence is noise."""
    rng = np.random.default_rng([seed, list(SIZES).index(name)])
    hidden = rng.normal(size=(rows, 6))
    shape = (rows, max(events, 1))
    small = (hidden[:, :1] < 0.8) ^ (rng.random(shape) < 0.05)
    large = (hidden[:, :1] > -0.8) ^ (rng.random(shape) < 0.05)
    truth = rng.random(shape) < 0.5
    outcomes = Outcomes(truth == small, truth == large, truth) if events else Outcomes(small, large)
    confidence = rng.random(rows)
    table = {"id": [f"{name}-{row}" for row in range(rows)], "category": rng.choice(["a", "b", "c"], rows)}
    table |= {"confidence": confidence, **outcome_columns(outcomes)}
    features = {"hidden": 3 * hidden + 5, "confidence": confidence[:, None]}
    if wide:
        features["text"] = rng.normal(size=(rows, wide)) / wide**0.5
    return SplitData(pd.DataFrame(table), features)


def planted_pair(folder, seed=0, sizes=SIZES, test_seed=None, events=0, wide=0, **about):
    splits = {
        name: planted_split(name, rows, test_seed if name == "test" and test_seed else seed, events, wide)
        for name, rows in sizes.items()
    }
    about = {"task": "planted", "costs": {"ms": {"small": 1, "large": 100, "encoder": 2, "head": 0.5}}} | about
    description = Description(events=[f"event {index}" for index in range(events)], **about)
    return write_pair(Path(folder), description, splits, replace=True)


def fit_all(
    pair,
    objectives=("four_difference",),
    seeds=(0,),
    study="default",
    lr=0.003,
    weight_decay=0.01,
    head=None,
    **trainer,
):
    """Train a small grid without W&B and return its runs."""
    from router_heads import Fit, HeadSettings, LoggerSettings, OptimizerSettings, TrainerSettings, train
    from router_heads.training.runs.run import Run

    settings = (
        head or HeadSettings(),
        OptimizerSettings(lr, weight_decay),
        TrainerSettings(**{"max_epochs": 4} | trainer),
    )
    fits = [Fit(pair, objective, seed, *settings) for objective in objectives for seed in seeds]
    result = train(fits, study=study, logger=LoggerSettings("none"), progress=False)
    assert not result.failures, result.failures
    return sorted(map(Run, result.fitted + result.skipped), key=lambda run: run.cell)


def evaluate_quietly(study="default", **options):
    from router_heads import LoggerSettings, evaluate

    return evaluate(study, logger=LoggerSettings("none"), **{"baselines": ()} | options)


def results_table(name, study="default"):
    return pd.read_csv(f"outputs/{study}/results/{name}.csv")
