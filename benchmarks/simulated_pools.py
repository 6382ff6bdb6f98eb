"""Logs of invented models, whose true qualities are known because any number of rows can be drawn."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from router_heads.data.importing.settings import ImportSettings

FEATURES = 8
CHOICES = np.array(list("ABCD"))


@dataclass(frozen=True)
class World:
    """A model is right where its share of an input's difficulty, plus its own luck, is below its ability."""

    qualities: tuple[float, ...]
    costs: tuple[float, ...]
    shared: float = 0.75  # the correlation between two models' difficulties
    told_by_input: float = 0.0  # the correlation of one feature with the shared difficulty
    told_by_logprob: float = 0.0  # that of a log-probability with its model's difficulty
    has_answers: bool = False  # letters, which agree where both are right, and by chance where both are wrong


def simulated_log(world: World, open_rows: int, test_rows: int, draw: int) -> tuple[pd.DataFrame, ImportSettings]:
    generator = np.random.default_rng(draw)
    rows = open_rows + test_rows

    def view_of(values: np.ndarray, correlation: float) -> np.ndarray:
        return correlation * values + np.sqrt(1 - correlation**2) * generator.normal(size=rows)

    difficulty = generator.normal(size=rows)
    right_choice = generator.integers(len(CHOICES), size=rows)
    features = generator.normal(size=(rows, FEATURES))
    features[:, 0] = view_of(difficulty, world.told_by_input)
    sizes = [open_rows - open_rows // 4, open_rows // 4, test_rows]
    log = pd.DataFrame({"id": np.arange(rows), "split": np.repeat(["train", "validation", "test"], sizes)})
    for at, (quality, cost) in enumerate(zip(world.qualities, world.costs, strict=True)):
        own = view_of(difficulty, world.shared**0.5)
        is_right = own < ndtri(quality)
        log[f"m{at}_correct"] = is_right
        log[f"m{at}_cost"] = cost
        log[f"m{at}_logprob"] = -np.exp(view_of(own, world.told_by_logprob) - 2)
        if world.has_answers:
            slips = np.where(is_right, 0, generator.integers(1, len(CHOICES), size=rows))
            log[f"m{at}_response"] = CHOICES[(right_choice + slips) % len(CHOICES)]
    return log, ImportSettings(pool=True, features=features, split="split")
