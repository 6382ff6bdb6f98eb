"""The recommended router of a pair, from its training and validation rows alone."""

from collections.abc import Sequence
from dataclasses import replace

from router_heads.evaluation.pairs.linear import block_ridge
from router_heads.evaluation.pairs.scorers import Checkpoint, Scorer, average_scorer, confidence_scorer
from router_heads.features.kinds.answer import Answer
from router_heads.pairs.pair import Pair
from router_heads.protocol.curves import area, exact_curve
from router_heads.protocol.operating_point import OperatingRule

NAME = "recommended"
RULE = OperatingRule("best")
CONFIDENCE_WEIGHT = 0.2
# Low confidence is a reason to call only if the large model is about as good as the small one, or better.
LEAST_GAIN = -0.02
RIDGE_WEIGHT = 2 / 3  # where the heads read the answer, whose few telling columns they find less well


def _blend(pair: Pair, heads: Sequence[Checkpoint], confidence_weight: float) -> Scorer:
    average = average_scorer(NAME, heads, confidence_weight)
    if Answer.name not in average.branches:
        return average
    # On the heads' own branches, so that what `head.without` leaves out is not needed after all.
    ridge = block_ridge(pair, average.branches, RIDGE_WEIGHT)
    return average_scorer(NAME, heads, confidence_weight, ridge, 1 - RIDGE_WEIGHT)


def recommended_scorer(pair: Pair, heads: Sequence[Checkpoint]) -> Scorer:
    """The heads' mean, pulled towards confidence; or confidence itself, if validation prefers it on both counts.

    Heads that read the small model's answer are blended with a ridge regression.
    """
    confidence = confidence_scorer(pair)
    validation = pair.validation
    pulled = confidence is not None and pair.train.outcomes.gain.mean() > LEAST_GAIN
    average = _blend(pair, heads, CONFIDENCE_WEIGHT if pulled else 0.0)
    if confidence is None:
        return average
    ours, theirs = (exact_curve(scorer.score(validation), validation.outcomes) for scorer in (average, confidence))
    return replace(confidence, name=NAME) if all(area(theirs, b) > area(ours, b) for b in (25, 100)) else average
