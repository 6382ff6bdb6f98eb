"""The two tasks: from the models' answers on one split's images to that split's rows."""

from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import pandas as pd

from router_heads.data.writing import SplitData, outcome_columns
from router_heads.protocol.confidence import confidence_statistics
from router_heads.protocol.outcomes import Outcomes

from .images import CLASSES

EVENTS = {"has footwear": (5, 7, 9), "has a shirt": (6,), "has a coat": (4,), "has a dress": (3,)}
SHELF_ITEMS = 4
RACK = 10  # images, which make as many shelves; shelves of one rack share images, so a rack is a group


@dataclass(frozen=True)
class Answers:
    """One entry per image of a split."""

    index: np.ndarray  # in Fashion-MNIST's test file
    labels: np.ndarray
    small: np.ndarray  # class probabilities
    large: np.ndarray  # predicted classes
    features: dict[str, np.ndarray]


def _split(
    rows: dict[str, object], outcomes: Outcomes, joint: np.ndarray, features: dict[str, np.ndarray]
) -> SplitData:
    statistics = confidence_statistics(joint).astype(np.float32)
    rows = rows | outcome_columns(outcomes) | dict(zip(("confidence", "margin", "entropy"), statistics.T, strict=True))
    halves = {name: array.astype(np.float16) for name, array in features.items()}
    return SplitData(pd.DataFrame(rows), halves | {"confidence": statistics})


def items(answers: Answers) -> SplitData:
    """Name each image's class. The category is the small model's answer, which a deployment knows."""
    predicted = answers.small.argmax(axis=1)
    rows: dict[str, object] = {"id": answers.index.astype(str), "category": np.array(CLASSES)[predicted]}
    outcomes = Outcomes(predicted == answers.labels, answers.large == answers.labels)
    return _split(rows, outcomes, answers.small, answers.features | {"output": answers.small})


def shelves(answers: Answers) -> SplitData:
    """Tell four events of a shelf of four images. A model reports an event if it sees it in any of them."""
    generator = np.random.default_rng(int(answers.index[0]))
    choices = np.array(list(combinations(range(RACK), SHELF_ITEMS)))
    racks = range(0, len(answers.index), RACK)
    shelf = np.concatenate([start + generator.choice(choices, RACK, replace=False) for start in racks])
    member = np.array([[label in labels for labels in EVENTS.values()] for label in range(len(CLASSES))])
    small, large, truth = (
        member[c][shelf].any(axis=1) for c in (answers.small.argmax(1), answers.large, answers.labels)
    )
    chance = 1 - (1 - (answers.small @ member).clip(0, 1)[shelf]).prod(axis=1)
    patterns = np.array(list(product((False, True), repeat=len(EVENTS))))
    joint = np.where(patterns, chance[:, None], 1 - chance[:, None]).prod(axis=2)
    rows: dict[str, object] = {"id": answers.index.astype(str), "group": (answers.index // RACK).astype(str)}
    features = {name: array[shelf].mean(axis=1) for name, array in answers.features.items()}
    return _split(rows, Outcomes(small, large, truth), joint, features | {"output": chance})
