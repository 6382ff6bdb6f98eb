"""The two tasks: from the models' answers on one split's images to that split's rows."""

from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import pandas as pd

from router_heads.data.writing import SplitData, outcome_columns
from router_heads.protocol.confidence import confidence_statistics
from router_heads.protocol.outcomes import Outcomes

from .images import CLASSES

# For each event, the classes that count as it.
EVENTS = {"has footwear": (5, 7, 9), "has a shirt": (6,), "has a coat": (4,), "has a dress": (3,)}
SHELF_ITEMS = 4
RACK = 10  # images, which make as many shelves; shelves of one rack share images, so a rack is a group


@dataclass(frozen=True)
class Answers:
    """The labels, both models' answers and the features, with one entry for each image of a split."""

    index: np.ndarray  # in Fashion-MNIST's test file
    labels: np.ndarray
    small: np.ndarray  # class probabilities
    large: np.ndarray  # predicted classes
    features: dict[str, np.ndarray]


def _split(
    rows: dict[str, object], outcomes: Outcomes, probabilities: np.ndarray, features: dict[str, np.ndarray]
) -> SplitData:
    """Return a split's rows and features, with the outcomes and the statistics of the small model's `probabilities`."""
    statistics = confidence_statistics(probabilities).astype(np.float32)
    rows = rows | outcome_columns(outcomes) | dict(zip(("confidence", "margin", "entropy"), statistics.T, strict=True))
    half_precision = {name: array.astype(np.float16) for name, array in features.items()}
    return SplitData(pd.DataFrame(rows), half_precision | {"confidence": statistics})


def items(answers: Answers) -> SplitData:
    """Return the split for the task of naming each image's class.

    The category is the small model's answer, which a deployment knows.
    """
    predicted = answers.small.argmax(axis=1)
    rows: dict[str, object] = {"id": answers.index.astype(str), "category": np.array(CLASSES)[predicted]}
    outcomes = Outcomes(predicted == answers.labels, answers.large == answers.labels)
    return _split(rows, outcomes, answers.small, answers.features | {"output": answers.small})


def shelves(answers: Answers) -> SplitData:
    """Return the split for the task of telling which of four events hold for a shelf of four images.

    A model reports an event if it sees it in any of the images.
    """
    generator = np.random.default_rng(int(answers.index[0]))
    choices = np.array(list(combinations(range(RACK), SHELF_ITEMS)))
    racks = range(0, len(answers.index), RACK)
    # (shelves, SHELF_ITEMS): the positions of each shelf's images.
    shelf_images = np.concatenate([start + generator.choice(choices, RACK, replace=False) for start in racks])
    # (classes, events): whether a class counts as an event.
    is_event = np.array([[label in labels for labels in EVENTS.values()] for label in range(len(CLASSES))])
    small, large, truth = (
        is_event[classes][shelf_images].any(axis=1)
        for classes in (answers.small.argmax(1), answers.large, answers.labels)
    )
    # The small model's chance of each event, and then of each pattern of events. Both assume independence.
    event_chances = 1 - (1 - (answers.small @ is_event).clip(0, 1)[shelf_images]).prod(axis=1)
    patterns = np.array(list(product((False, True), repeat=len(EVENTS))))
    joint = np.where(patterns, event_chances[:, None], 1 - event_chances[:, None]).prod(axis=2)
    rows: dict[str, object] = {"id": answers.index.astype(str), "group": (answers.index // RACK).astype(str)}
    features = {name: array[shelf_images].mean(axis=1) for name, array in answers.features.items()}
    return _split(rows, Outcomes(small, large, truth), joint, features | {"output": event_chances})
