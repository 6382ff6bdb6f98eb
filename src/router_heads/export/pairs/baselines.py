"""The baselines that can be exported, as a deployment can serve them."""

from dataclasses import replace

import numpy as np

from router_heads.errors import InputError
from router_heads.evaluation.pairs.baselines import optional_baseline
from router_heads.evaluation.pairs.linear import row_lots
from router_heads.evaluation.pairs.scorers import Scorer
from router_heads.features.kinds.text_hash import TEXT_HASH, text_lots
from router_heads.pairs.pair import Pair

EXPORTABLE = ("ridge", "category")
_WHOLE_CATEGORIES = (
    "Evaluation broke ties within a category by a hash of each row's stored input, which a deployment cannot repeat "
    "for this pair: that takes inputs which are a text alone. This router calls whole categories, so its budgets are "
    "not filled, and the figures on its card are its own and not the report's."
)


def _text_gives_the_lots(pair: Pair) -> bool:
    """It does not where images or ready-made features were part of each row's hash, or the texts were not stored."""
    texts = pair.validation.raw_column("text")
    return texts is not None and np.array_equal(text_lots(list(texts)), row_lots(pair.validation))


def served_baseline(pair: Pair, name: str) -> tuple[Scorer, list[str]]:
    """Its scorer, and a warning if that is not evaluation's."""
    if name not in EXPORTABLE:
        raise InputError(f"The baseline {name!r} cannot be exported; choose {' or '.join(EXPORTABLE)}.")
    scorer = optional_baseline(pair, name)
    if scorer is None or scorer.linear is None:
        needs = "categories" if name == "category" else "training rows"
        raise InputError(f"The pair {pair.name!r} has no {name} baseline, which needs two {needs} or more.")
    if TEXT_HASH not in scorer.linear.weights or _text_gives_the_lots(pair):
        return scorer, []
    table = scorer.linear.without(TEXT_HASH)
    return replace(scorer, score=table.scores, linear=table), [_WHOLE_CATEGORIES]
