"""Rescues, harms and events that a split has too few of. Splits are blind to outcomes, so nothing spreads them."""

from collections.abc import Sequence

import numpy as np

from router_heads.errors import listing
from router_heads.protocol.outcomes import HARM, RESCUE, Outcomes

FEWEST_CASES = 20


def case_counts(outcomes: Outcomes) -> np.ndarray:
    """The rows with a rescue, those with a harm and, for macro-F1, those in which each event is true."""
    cases = outcomes.states[:, [RESCUE, HARM]] > 0
    if outcomes.truth is not None:
        cases = np.hstack([cases, outcomes.truth > 0])
    return cases.sum(axis=0)


def scarcity_warnings(split: str, outcomes: Outcomes, events: Sequence[str]) -> list[str]:
    rescues, harms, *positives = case_counts(outcomes).tolist()
    purpose = "judge a router" if split == "test" else "choose a threshold"
    warnings = []
    if min(rescues, harms) < FEWEST_CASES:
        warnings.append(
            f"The {split} split has {rescues} rescue(s) and {harms} harm(s): too few to {purpose} reliably "
            f"(aim for {FEWEST_CASES} of each)."
        )
    rare = {event: count for event, count in zip(events, positives, strict=False) if count < FEWEST_CASES}
    if rare:
        warnings.append(
            f"The {split} split has as few as {min(rare.values())} row(s) with the event(s) {listing(rare)}: too few "
            f"for a steady macro-F1, in which every event weighs the same (aim for {FEWEST_CASES})."
        )
    return warnings
