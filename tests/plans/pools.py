"""Long logs of invented models, each built so that one kind of plan is plainly the best."""

import numpy as np
import pandas as pd

from router_heads import ImportSettings, SearchSettings, import_pair, search
from tests.support.logs import make_log

HASHING = ImportSettings(encoder="hashing")
COSTS = {"tiny": 1.0, "mid": 4.0, "big": 100.0}


def _telling(right, rng):
    return -np.where(right, rng.uniform(0.01, 0.2, len(right)), rng.uniform(0.5, 3, len(right)))


def _single(inputs, rng):
    right = rng.random(len(inputs)) < 0.8
    return {
        "tiny": {"correct": right & (rng.random(len(inputs)) < 0.5)},
        "mid": {"correct": right},
        "big": {"correct": right},
    }


def _mix(inputs, rng):
    return {"tiny": {"correct": rng.random(len(inputs)) < 0.92}, "big": {"correct": True}}


def _direct(inputs, rng):
    topics = inputs["category"]
    return {"tiny": {"correct": topics == "sums"}, "mid": {"correct": topics == "facts"}, "big": {"correct": True}}


def _two_stages(inputs, rng):
    right = rng.random(len(inputs)) < 0.7
    return {"tiny": {"correct": right, "logprob": _telling(right, rng)}, "big": {"correct": True}}


def _three_stages(inputs, rng):
    tiny = rng.random(len(inputs)) < 0.5
    mid = rng.random(len(inputs)) < 0.7
    return {
        "tiny": {"correct": tiny, "logprob": _telling(tiny, rng)},
        "mid": {"correct": mid, "logprob": _telling(mid, rng)},
        "big": {"correct": True},
    }


def _agreement(inputs, rng):
    truth = rng.integers(10, 99, len(inputs))
    models = {}
    for model in ("tiny", "mid"):
        given = np.where(rng.random(len(inputs)) < 0.7, truth, rng.integers(10, 99, len(inputs)))
        wording = "The answer is {}." if model == "mid" else "{}"
        models[model] = {"correct": given == truth, "response": [wording.format(number) for number in given]}
    return models | {"big": {"correct": True}}


def _broken_off(inputs, rng):
    right = rng.random(len(inputs)) < 0.7
    answers = np.where(right, "so we add them up\n#### 18", "so we add them up and the")
    return {"tiny": {"correct": right, "response": answers}, "big": {"correct": True}}


def _cut_off(inputs, rng):
    right = rng.random(len(inputs)) < 0.7
    return {"tiny": {"correct": right, "finish_reason": np.where(right, "stop", "length")}, "big": {"correct": True}}


# The plan's kind and models at a tolerance of 2 points.
SCENES = {
    "single": (_single, "single", ["mid"]),
    "mix": (_mix, "mix", ["tiny", "big"]),
    "direct": (_direct, "direct", ["tiny", "mid", "big"]),
    "two stages": (_two_stages, "cascade", ["tiny", "big"]),
    "three stages": (_three_stages, "cascade", ["tiny", "mid", "big"]),
    "agreement": (_agreement, "agreement", ["tiny", "mid", "big"]),
    "broken off": (_broken_off, "cascade", ["tiny", "big"]),
    "cut off": (_cut_off, "cascade", ["tiny", "big"]),
}


def pool_log(scene="three stages", rows=600, seed=0):
    inputs = make_log(rows, seed)[["id", "prompt", "category"]]
    rng = np.random.default_rng(seed + 1)
    parts = [
        inputs.assign(model=model, cost=COSTS[model] * rng.uniform(0.9, 1.1, rows), **columns)
        for model, columns in SCENES[scene][0](inputs, rng).items()
    ]
    return pd.concat(parts, ignore_index=True)


def searched(log, importing=None, **settings):
    """Imports the log as the pool `p`, and returns the plan that is chosen at `within`."""
    import_pair(log, "p", ImportSettings(**{"pool": True, "encoder": "hashing", "force": True} | (importing or {})))
    asked = SearchSettings(**{"within": 2} | settings)
    return next(own for own in search("p", asked)["chosen"] if own["within"] == asked.within)
