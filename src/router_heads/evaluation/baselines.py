"""Routers that need no head."""

import numpy as np

from router_heads.evaluation.scorers import Scorer
from router_heads.pairs.pair import Pair, Split
from router_heads.protocol.confidence import confidence_scores

RANDOM_DRAWS = 20


def _random(draw: int) -> Scorer:
    def score(split: Split) -> np.ndarray:
        return np.random.default_rng([draw, split.name == "test"]).random(len(split))

    return Scorer("random", "baseline", score)


def confidence_scorer(pair: Pair) -> Scorer | None:
    if "confidence" not in pair.columns:
        return None
    return Scorer("confidence", "baseline", lambda split: confidence_scores(np.asarray(split.column("confidence"))))


def protocol_baselines(pair: Pair) -> list[Scorer]:
    """Those of every report: confidence, where the pair has it, and a random router."""
    confidence = confidence_scorer(pair)
    return ([confidence] if confidence else []) + [_random(draw) for draw in range(RANDOM_DRAWS)]
