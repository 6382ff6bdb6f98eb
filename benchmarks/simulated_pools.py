"""Logs of invented models, whose true qualities are known because any number of rows can be drawn."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from router_heads.data.importing.settings import ImportSettings

FEATURES = 8
CHOICES = np.array(list("ABCD"))
ALIKE_TURNS = 0.8  # the correlation of a turn's luck with its conversation's


@dataclass(frozen=True)
class World:
    """A model is right where its share of an input's difficulty, plus its own luck, is below its ability."""

    qualities: tuple[float, ...]
    costs: tuple[float, ...]
    shared: float = 0.75  # the correlation between two models' difficulties
    told_by_input: float = 0.0  # the correlation of one feature with the shared difficulty
    told_by_logprob: float = 0.0  # that of a log-probability with its model's difficulty
    has_answers: bool = False  # letters, which agree where both are right, and by chance where both are wrong
    has_logprobs: bool = True
    is_graded: bool = False  # outcomes then lie anywhere in 0-1
    mean_turns: float = 1.0  # of a conversation, whose turns tend to go well or badly together
    cost_spread: float = 0.0  # the SD of the logarithm of a call's cost


def simulated_log(
    world: World, open_rows: int, test_rows: int, draw: int, *, exact: bool = False
) -> tuple[pd.DataFrame, ImportSettings]:
    """Return a log and how to import it. If it is `exact`, each model has just its quality on all rows together."""
    generator = np.random.default_rng(draw)
    rows = open_rows + test_rows
    sizes = [open_rows - open_rows // 4, open_rows // 4, test_rows]
    log = pd.DataFrame({"id": np.arange(rows), "split": np.repeat(["train", "validation", "test"], sizes)})
    has_conversations = world.mean_turns > 1
    if has_conversations:
        starts = (generator.random(rows) < 1 / world.mean_turns) | (log["split"] != log["split"].shift())
        log["chat"] = starts.cumsum() - 1

    def mixed(values: np.ndarray, noise: np.ndarray, correlation: float) -> np.ndarray:
        return correlation * values + np.sqrt(1 - correlation**2) * noise

    def luck() -> np.ndarray:
        of_rows = generator.normal(size=rows)
        return mixed(generator.normal(size=rows)[log["chat"]], of_rows, ALIKE_TURNS) if has_conversations else of_rows

    def view_of(values: np.ndarray, correlation: float) -> np.ndarray:
        return mixed(values, luck(), correlation)

    difficulty = luck()
    right_choice = generator.integers(len(CHOICES), size=rows)
    features = generator.normal(size=(rows, FEATURES))
    features[:, 0] = view_of(difficulty, world.told_by_input)
    for index, (quality, cost) in enumerate(zip(world.qualities, world.costs, strict=True)):
        hardness = view_of(difficulty, world.shared**0.5)
        is_right = hardness < (np.quantile(hardness, quality) if exact else ndtri(quality))
        log[f"m{index}_correct"] = ndtr(ndtri(quality) * 10**0.5 - 3 * hardness) if world.is_graded else is_right
        log[f"m{index}_cost"] = cost
        if world.cost_spread:
            log[f"m{index}_cost"] *= np.exp(world.cost_spread * view_of(difficulty, 0.7) - world.cost_spread**2 / 2)
        if world.has_logprobs:
            log[f"m{index}_logprob"] = -np.exp(view_of(hardness, world.told_by_logprob) - 2)
        if world.has_answers:
            slips = np.where(is_right, 0, generator.integers(1, len(CHOICES), size=rows))
            log[f"m{index}_response"] = CHOICES[(right_choice + slips) % len(CHOICES)]
    return log, ImportSettings(pool=True, features=features, split="split", group="chat" if has_conversations else None)
