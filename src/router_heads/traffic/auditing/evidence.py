"""From a plan's requests to independent units that compare it with the reference, in the order of their arrival.

A frame of units has a row for each: `last`, the position of its latest request; `size`, its number of requests; and
the sums that are compared. A request is "drawn" if it is in the random sample on which the reference was asked too.
"""

import numpy as np
import pandas as pd

from router_heads.storage.lines import CONTROL_ARM, PLAN_ARM

PAUSE_LENGTH = 20  # a gap in the sample is a pause if it is this many times as long as the gaps around it
_NEIGHBOURS = 20  # the gaps on each side that it is compared with


def in_pauses(is_sampled: np.ndarray) -> np.ndarray:
    """Flag the items, in order of arrival, that came during a pause of a random sample or after its end.

    A gap must be far longer than the gaps on both of its sides, so a sample whose rate was lowered has no pause.
    """
    sampled = np.flatnonzero(is_sampled)
    gaps = np.diff(sampled, append=len(is_sampled))  # from each sampled item to the next, or to the end
    flags = np.zeros(len(is_sampled), dtype=bool)
    for index in np.flatnonzero(gaps > PAUSE_LENGTH):
        sides = gaps[max(index - _NEIGHBOURS, 0) : index], gaps[index + 1 : index + 1 + _NEIGHBOURS]
        usual_gap = max((side.mean() for side in sides if len(side)), default=np.inf)
        if gaps[index] > PAUSE_LENGTH * usual_gap:
            flags[sampled[index] + 1 : sampled[index] + gaps[index]] = True
    return flags


def without_bias(needs_figure: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Flag the requests that count, where those flagged in `needs_figure` need a figure which may be missing.

    The others need none, as where the two answers agree. Keeping all of them while some of the first sort drop out
    would flatter the plan. So each counts only if the latest request that needed a figure has one.
    """
    if not needs_figure.any():
        return np.ones(len(needs_figure), dtype=bool)
    latest_needing = np.maximum.accumulate(np.where(needs_figure, np.arange(len(needs_figure)), needs_figure.argmax()))
    return np.asarray(is_known[latest_needing])


def _by_conversation(requests: pd.DataFrame, **values: pd.Series) -> pd.DataFrame:
    """Return a unit for each conversation, with the sums of the `values` over its requests."""
    frame = pd.DataFrame(values, index=requests.index).assign(size=1, last=requests.index)
    sums = dict.fromkeys([*values, "size"], "sum")
    return frame.groupby(requests["conversation"], sort=False).agg(sums | {"last": "max"}).reset_index(drop=True)


def comparable(requests: pd.DataFrame) -> pd.DataFrame:
    """Return the drawn requests that have both answers, and as large a share of those that the reference answered.

    A missing answer may or may not have agreed, so it says nothing about the requests whose answers do.
    """
    drawn = requests[requests["is_drawn"] & (requests["model"] != "")]
    has_answers = drawn["has_answers"]
    return drawn[has_answers & without_bias(~drawn["is_reference"].to_numpy(), has_answers.to_numpy())]


def needs_grades(requests: pd.DataFrame) -> pd.Series:
    """Flag the requests whose two answers may differ in quality, so that only grades can compare them."""
    return ~requests["is_reference"] & ~requests["agrees"]


def differences(requests: pd.DataFrame) -> pd.Series:
    """Return the plan's outcome minus the reference's, or NaN where that is unknown."""
    graded = requests["outcome"] - requests["reference_outcome"]
    return graded.mask(requests["is_reference"] | (requests["agrees"] & graded.isna()), 0.0)


def paired_quality(requests: pd.DataFrame) -> pd.DataFrame:
    """Return the drawn conversations, each with the sum of its `difference`."""
    drawn = comparable(requests)
    counted = drawn[without_bias(needs_grades(drawn).to_numpy(), differences(drawn).notna().to_numpy())]
    return _by_conversation(counted, difference=differences(counted))


def paired_costs(requests: pd.DataFrame) -> pd.DataFrame:
    """Return the drawn conversations, each with its `cost` and `reference_cost`."""
    drawn = comparable(requests)
    is_known = drawn["cost"].notna() & drawn["reference_cost"].notna()
    counted = drawn[is_known & without_bias(~drawn["is_reference"].to_numpy(), is_known.to_numpy())]
    return _by_conversation(counted, cost=counted["cost"], reference_cost=counted["reference_cost"])


def _blocks(is_plan_arm: np.ndarray) -> np.ndarray:
    """Number the conversations by blocks, each of which ends as soon as it holds both arms."""
    numbers = np.zeros(len(is_plan_arm), dtype=int)
    number = 0
    start = 0
    for position, arm in enumerate(is_plan_arm):
        numbers[position] = number
        if arm != is_plan_arm[start]:
            number += 1
            start = position + 1
    return numbers


def between_arms(requests: pd.DataFrame, column: str, *, per_request: bool) -> pd.DataFrame:
    """Return blocks of a canary's conversations, each with the mean of a column for the `plan` and the `reference`.

    Comparing neighbours in time needs no knowledge of the canary's share, which may change, nor of how often each arm
    gets feedback. A conversation counts once, with its mean if `per_request` and else with its sum.
    """
    known = requests[requests["arm"].isin((PLAN_ARM, CONTROL_ARM)) & requests[column].notna()]
    by_conversation = known.assign(last=known.index).groupby(["conversation", "arm"], sort=False, as_index=False)
    conversations = by_conversation.agg(value=(column, "mean" if per_request else "sum"), last=("last", "max"))
    by_block = conversations.groupby(_blocks((conversations["arm"] == PLAN_ARM).to_numpy()))
    conversations["block"] = by_block.ngroup()
    means = conversations.pivot_table("value", "block", "arm").reindex(columns=[PLAN_ARM, CONTROL_ARM])
    return means.assign(size=1, last=by_block["last"].max()).dropna().reset_index(drop=True)
