"""The heads of the recommended recipe. `conf/objective/` has the same settings for Hydra."""

from collections.abc import Iterable
from pathlib import Path

from router_heads.training.runs.settings import Fit, HeadSettings, ObjectiveSettings, OptimizerSettings, TrainerSettings

_CHEAP_BRANCHES = ("length", "category")
MEMBERS = {
    "recipe_wide": (HeadSettings(extra=_CHEAP_BRANCHES), OptimizerSettings()),
    "recipe_narrow": (HeadSettings(32, 64, extra=_CHEAP_BRANCHES), OptimizerSettings(weight_decay=3.0)),
}


def recommended_fits(pair: str | Path, seeds: Iterable[int] = range(2026, 2031)) -> list[Fit]:
    """Return the fits of `sweep=recommended`.

    Args:
        pair: The pair's name or folder.
        seeds: The seeds with which each of the recipe's objectives is fitted.

    Returns:
        The fits, for `train`.
    """
    target = "router_heads.training.objectives.FourDifference"
    trainer = TrainerSettings(patience=5, criterion_budget=100)
    return [
        Fit(pair, ObjectiveSettings(name, target), seed, head, optimizer, trainer)
        for seed in seeds
        for name, (head, optimizer) in MEMBERS.items()
    ]
