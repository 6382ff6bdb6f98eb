"""The requests of one plan, in the form that an audit takes from either kind of log."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

# The columns of `PlanTraffic.requests`, each with its value where a log has none. An unknown number is NaN.
COLUMNS = {
    "id": "",
    "time": pd.NaT,
    "conversation": "",
    "prompt": "",
    "is_drawn": True,  # whether it is of the random sample on which the reference was asked too
    # The plan's side. In a canary's control arm it is what the plan would have done, where a shadow found that out.
    "model": "",
    "answer": "",
    "outcome": np.nan,
    "cost": np.nan,
    # The reference's side.
    "reference_answer": "",
    "reference_outcome": np.nan,
    "reference_cost": np.nan,
    "has_answers": True,  # whether both sides have one
    "is_reference": False,  # whether the plan's answer came from the reference
    "agrees": False,  # whether the two answers are known to be equally good, with no grade
    # What the client got.
    "arm": "",
    "sent_answer": "",
    "sent_outcome": np.nan,
    "sent_cost": np.nan,
    "feedback": np.nan,
}


def requests_frame(**columns: object) -> pd.DataFrame:
    """Return a frame of requests with these columns, and the default for each other one of `COLUMNS`."""
    return pd.DataFrame(COLUMNS | columns).reset_index(drop=True)


@dataclass(frozen=True, kw_only=True)
class PlanTraffic:
    """The answered requests of one export, from the earliest, and what was spent on checking them."""

    export: str
    plan: str | None  # in words, which a server's log does not have
    reference: str
    tolerance: float | None  # that the plan was chosen for, in points, if it is known
    requests: pd.DataFrame
    is_served: bool  # false for a plan that was replayed on a log of `collect`
    cost_unit: str | None
    shadow_cost: float | None
    judge_cost: float | None
    notes: list[str] = field(default_factory=list)
