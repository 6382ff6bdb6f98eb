"""An audit's findings for one plan: its quality, its money and its status."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from router_heads.plans.results import Gap
from router_heads.plans.verdict import rounded_up
from router_heads.protocol.outcomes import TIE
from router_heads.protocol.savings import saving_interval
from router_heads.protocol.sequential import Stream
from router_heads.storage.lines import CONTROL_ARM, PLAN_ARM
from router_heads.storage.text import counted, excerpt, percent
from router_heads.traffic.auditing import evidence
from router_heads.traffic.auditing.requests import PlanTraffic

HOLDS = "holds"
BROKEN = "broken"
UNDECIDED = "undecided"
# Why a plan is broken.
LOSES = "quality"
FELL = "fall"
COSTS_MORE = "cost"
# What the quality is measured by.
PAIRED = "paired"
ARMS = "arms"
FEEDBACK = "feedback"

DEFAULT_TOLERANCE = 1.0
COST_ALPHA = 0.005  # with the interval's 2.5% and the detector's 2%, `broken` is wrong in at most 5% of audits
FEWEST_FOR_COSTS = 30  # the units that it takes to show that a plan costs more
MOST_HOLES = 0.02  # the share of the requests that may lack a cost, or lack a grade without a note
MOST_UNCHECKED = 0.1  # the share of the requests that may fall into pauses of the sample, if the plan is to hold
MOST_WORSE = 20  # the worse answers that are listed
READINGS = 60  # the points in time that the plots show
_NO_TOLERANCE = (
    "The plan's tolerance is not known, or it was chosen for a budget and has none. So 1 point is assumed; name the "
    "loss that you accept with --within."
)


@dataclass(frozen=True)
class FallFound:
    """A stretch in which the plan was shown to lose more than its tolerance."""

    since: str  # about when it began
    noticed: str
    difference: float  # since then; the start was picked for it, so it overstates the fall a little


@dataclass(frozen=True)
class Worse:
    """A request on which the plan's answer was worse, with its texts shortened."""

    id: str
    time: str | None
    prompt: str
    model: str
    answer: str
    outcome: float
    reference_answer: str
    reference_outcome: float | None  # None where only the client's feedback is known


@dataclass(frozen=True)
class Money:
    """Totals over all requests, each None where it is unknown."""

    cost: float | None
    reference_cost: float | None  # what the reference alone would have cost
    shadow_cost: float | None
    judge_cost: float | None
    net_saving: float | None  # after the shadow and the judge, and over both arms of a canary


@dataclass(frozen=True, kw_only=True)
class Findings:
    """The result of auditing one export: its status, and the figures on quality and money behind it."""

    export: str
    plan: str | None
    status: str
    cause: str | None  # why the status is `broken`
    reference: str
    within: float
    requests: int
    first: str | None  # the times of the first request and the last
    last: str | None
    basis: str | None  # what the quality is measured by; None if nothing measures it
    drawn: int  # the requests for which a shadow was asked
    compared: int  # the requests behind the difference
    unchecked: int  # the requests that came while the shadow's sample had paused or stopped
    difference: Gap | None  # with its 95% confidence sequence
    fall: FallFound | None
    more_requests: int | None  # about how many more would settle it, of the same traffic
    saving: float | None  # by the plan's calls, without the shadow and the judge
    saving_interval: tuple[float, float] | None
    cost_unit: str | None
    money: Money
    worse_count: int
    worse: list[Worse]  # the latest
    notes: list[str]


class Course(NamedTuple):
    """The audit's figures over time. Each frame has `last`, the position of a request, and `time`."""

    quality: pd.DataFrame  # with `value`, `low`, `high`, and `recent` for the units since the reading before
    money: pd.DataFrame  # with the running totals of `cost`, `reference_cost` and `size`


def _time_text(time: pd.Timestamp) -> str | None:
    """Return the time in ISO format to the second, or None if it is unknown."""
    return None if pd.isna(time) else time.isoformat(timespec="seconds")


def quality_units(requests: pd.DataFrame) -> tuple[str | None, pd.DataFrame]:
    """Return what to measure quality by (the basis), and its units. The basis is None if there are no units.

    The basis with the most units is taken, which does not depend on how they turned out.
    """
    bases = {PAIRED: evidence.paired_quality(requests)}
    for basis, column in ((ARMS, "sent_outcome"), (FEEDBACK, "feedback")):
        blocks = evidence.between_arms(requests, column, per_request=True)
        bases[basis] = blocks.assign(difference=blocks[PLAN_ARM] - blocks[CONTROL_ARM])
    basis = max(bases, key=lambda name: len(bases[name]))
    return (basis if len(bases[basis]) else None), bases[basis]


def _has_holes(costs: pd.Series) -> bool:
    """Tell whether too many costs are unknown. Those are often one model's, so the rest would give a biased figure."""
    return bool(costs.isna().mean() > MOST_HOLES)


def _cost_units(requests: pd.DataFrame) -> pd.DataFrame:
    """Return the units on which costs are compared, each with its `cost` and `reference_cost`.

    They are the drawn conversations or, if those are too few and a canary gives more, blocks of its two arms.
    """
    paired = evidence.paired_costs(requests)
    if _has_holes(evidence.comparable(requests)["cost"]):
        paired = paired[:0]
    if len(paired) >= FEWEST_FOR_COSTS or _has_holes(requests["sent_cost"]):
        return paired
    blocks = evidence.between_arms(requests, "sent_cost", per_request=False)
    blocks = blocks.rename(columns={PLAN_ARM: "cost", CONTROL_ARM: "reference_cost"})
    return blocks if len(blocks) > len(paired) else paired


def costs_more(costs: np.ndarray) -> bool:
    """Tell whether the plan is shown to cost more, from `(units, 2)` with the plan's costs and the reference's.

    Costs have no bound, so the largest so far is used as one.
    """
    if len(costs) < FEWEST_FOR_COSTS or not costs.any():
        return False
    excesses = (costs[:, 0] - costs[:, 1]) / costs.max()
    return bool(Stream(excesses, np.ones(len(costs))).totals().shows_above(0, COST_ALPHA))


def _total(costs: pd.Series) -> float | None:
    """Return the sum of the costs with each unknown one taken as the mean, or None if too many are unknown."""
    if costs.empty:
        return 0.0
    return None if _has_holes(costs) else float(costs.mean() * len(costs))


def _money(traffic: PlanTraffic, cost_units: pd.DataFrame) -> Money:
    """Return the totals that were spent, and the reference's cost as scaled up from the `cost_units`."""
    requests = traffic.requests
    spent = requests["sent_cost" if traffic.is_served else "cost"]
    is_control = requests["arm"] == CONTROL_ARM
    plan_cost, control_cost = _total(spent[~is_control]), _total(spent[is_control])
    cost = None if plan_cost is None or control_cost is None else plan_cost + control_cost
    reference_cost = None
    if plan_cost is not None and control_cost is not None and cost_units["reference_cost"].sum():
        sums = cost_units[["cost", "reference_cost", "size"]].sum()
        scale = plan_cost / sums["cost"] if sums["cost"] else (~is_control).sum() / sums["size"]  # a plan may be free
        reference_cost = float(control_cost + scale * sums["reference_cost"])
    parts = [cost, traffic.shadow_cost, traffic.judge_cost]
    net_saving = None
    if traffic.is_served and reference_cost and None not in parts:
        net_saving = 1 - sum(part or 0.0 for part in parts) / reference_cost
    return Money(cost, reference_cost, traffic.shadow_cost, traffic.judge_cost, net_saving)


def _worse(requests: pd.DataFrame, basis: str | None) -> pd.DataFrame:
    """Return the requests with a worse answer than the reference's, or, between arms, the plan's with a poor one."""
    if basis in (ARMS, FEEDBACK):
        outcomes = requests["feedback" if basis == FEEDBACK else "sent_outcome"]
        as_sent = requests.assign(outcome=outcomes, answer=requests["sent_answer"], reference_outcome=np.nan)
        return as_sent[(requests["arm"] == PLAN_ARM) & (outcomes < 0.5)]
    return requests[requests["is_drawn"] & (evidence.differences(requests) < -TIE)]


def _listed(request: pd.Series) -> Worse:
    """Return a request as the list of worse answers shows it."""
    return Worse(
        id=request["id"],
        time=_time_text(request["time"]),
        prompt=excerpt(request["prompt"]),
        model=request["model"],
        answer=excerpt(request["answer"]),
        outcome=float(request["outcome"]),
        reference_answer=excerpt(request["reference_answer"]),
        reference_outcome=None if pd.isna(request["reference_outcome"]) else float(request["reference_outcome"]),
    )


def _notes(traffic: PlanTraffic, basis: str | None, saving: float | None) -> list[str]:
    """Return the notes on what the audit left out or assumed, followed by those on the log."""
    requests = traffic.requests
    notes = []
    drawn = requests[requests["is_drawn"]]
    unanswered = int((~drawn["has_answers"]).sum())
    if basis == PAIRED and unanswered:
        notes.append(
            f"The audit leaves out {counted(unanswered, 'sampled request')} for which a shadow call failed or was not "
            "made."
        )
    differing = drawn[drawn["has_answers"] & evidence.needs_grades(drawn)]
    ungraded = evidence.differences(differing).isna().mean()
    if basis == PAIRED and ungraded > MOST_HOLES:
        notes.append(
            f"Of the sampled requests whose answers differ, {percent(ungraded)} lack a grade. The same share of the "
            "other requests is left out too, which is fair if the grades are missing at random."
        )
    trials = int((requests["is_drawn"] & (requests["arm"] == CONTROL_ARM)).sum())
    if basis == PAIRED and trials:
        notes.append(
            f"For {counted(trials, 'sampled request')} the client got the reference, and the shadow tried the plan."
        )
    if basis == FEEDBACK:
        notes.append("Feedback measures the plan only if clients are as likely to report a bad answer in either arm.")
    if saving is None and basis:
        notes.append("The saving is unknown, since too many calls have no cost. Give each upstream a price.")
    return notes + traffic.notes


def _readings(units: pd.DataFrame, requests: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Return evenly spaced counts of units, and a frame with the request and the time at which each was reached."""
    counts = np.unique(np.linspace(0, len(units), READINGS + 1).round().astype(int))[1:]
    last = np.maximum.accumulate(units["last"].to_numpy(dtype=int))[counts - 1]
    return counts, pd.DataFrame({"last": last, "time": requests["time"].iloc[last].reset_index(drop=True)})


class Audit:
    """The audit of one plan's traffic, at a tolerance in points."""

    def __init__(self, traffic: PlanTraffic, within: float | None) -> None:
        self.traffic = traffic
        plan_tolerance = DEFAULT_TOLERANCE if traffic.tolerance is None else traffic.tolerance
        self.within = plan_tolerance if within is None else within
        self._notes = [_NO_TOLERANCE] if within is None and traffic.tolerance is None else []
        self.basis, self._units = quality_units(traffic.requests)
        self._stream = Stream(self._units["difference"].to_numpy(float), self._units["size"].to_numpy(float))
        self._cost_units = _cost_units(traffic.requests)

    def _fall(self) -> FallFound | None:
        """Return the first stretch in which the plan lost more than its tolerance, or None if there is none.

        A replayed log has no order in time, and may be sorted by subject, so it is not searched for a fall.
        """
        fall = self._stream.first_fall(-self.within / 100) if self.basis and self.traffic.is_served else None
        if fall is None:
            return None
        since, noticed = self.traffic.requests["time"].iloc[self._units["last"].iloc[list(fall)].astype(int)]
        stretch = self._units[fall.start : fall.alarm + 1]
        difference = float(stretch["difference"].sum() / stretch["size"].sum())
        return FallFound(str(_time_text(since)), str(_time_text(noticed)), difference)

    def _compared(self) -> int:
        """Return the number of requests behind the difference in quality."""
        requests = self.traffic.requests
        if self.basis in (ARMS, FEEDBACK):
            outcomes = requests["feedback" if self.basis == FEEDBACK else "sent_outcome"]
            return int((outcomes.notna() & (requests["arm"] != "")).sum())
        return int(self._units["size"].sum())

    def _unchecked(self) -> int:
        """Return how many requests came while the shadow's sample had paused, as it does at its cap."""
        if self.basis != PAIRED or not self.traffic.is_served:
            return 0
        conversations = self.traffic.requests["conversation"]
        sizes = conversations.groupby(conversations, sort=False).size()
        is_compared = sizes.index.isin(conversations.iloc[self._units["last"].to_numpy(dtype=int)])
        return int(sizes[evidence.in_pauses(is_compared)].sum())

    def findings(self) -> Findings:
        """Judge the plan's quality and cost, and return the status with the figures behind it."""
        traffic = self.traffic
        requests = traffic.requests
        limit = -self.within / 100
        totals = self._stream.totals() if self.basis else None
        gap = Gap(float(totals.mean), *map(float, totals.interval())) if totals else None
        costs = self._cost_units[["cost", "reference_cost"]].to_numpy(float)
        cost, reference_cost = costs.sum(axis=0)
        saving = float(1 - cost / reference_cost) if reference_cost else None
        fall = self._fall()
        causes = {LOSES: gap and gap.high < limit, FELL: fall, COSTS_MORE: costs_more(costs)}
        cause = next((name for name, is_shown in causes.items() if is_shown), None)
        unchecked = self._unchecked()
        is_covered = unchecked <= MOST_UNCHECKED * len(requests)
        status = BROKEN if cause else HOLDS if gap and gap.low > limit and is_covered else UNDECIDED
        growth = totals.growth_to_settle(limit) if totals and status == UNDECIDED and is_covered else None
        worse = _worse(requests, self.basis)
        return Findings(
            export=traffic.export,
            plan=traffic.plan,
            status=status,
            cause=cause,
            reference=traffic.reference,
            within=self.within,
            requests=len(requests),
            first=_time_text(requests["time"].min()),
            last=_time_text(requests["time"].max()),
            basis=self.basis,
            drawn=int(requests["is_drawn"].sum()),
            compared=self._compared(),
            unchecked=unchecked,
            difference=gap,
            fall=fall,
            more_requests=None if growth is None else rounded_up(max((growth - 1) * len(requests), 1)),
            saving=saving,
            saving_interval=saving_interval(costs),
            cost_unit=traffic.cost_unit,
            money=_money(traffic, self._cost_units),
            worse_count=len(worse),
            worse=[_listed(request) for _, request in worse[::-1][:MOST_WORSE].iterrows()],
            notes=[*self._notes, *_notes(traffic, self.basis, saving)],
        )

    def course(self) -> Course:
        """Return the quality and the running costs at evenly spaced points of the traffic, for the plots."""
        requests = self.traffic.requests
        counts, quality = _readings(self._units, requests)
        if self.basis:
            totals = self._stream.totals(counts)
            low, high = totals.interval()
            recent = np.diff(totals.sums, prepend=0) / np.diff(totals.sizes, prepend=0)
            quality = quality.assign(value=totals.mean, low=low, high=high, recent=recent)
        counts, money = _readings(self._cost_units, requests)
        running = self._cost_units[["cost", "reference_cost", "size"]].astype(float).cumsum().iloc[counts - 1]
        return Course(quality, money.join(running.reset_index(drop=True)))
