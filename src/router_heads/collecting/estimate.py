"""What a dry run expects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from router_heads.collecting.calling import CallJob
from router_heads.collecting.spending import ASSUMED_OUTPUT_TOKENS, Size, output_limit, priced


@dataclass(frozen=True)
class Estimate:
    """For one model's calls that are still to be made. Costs are None without a price."""

    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    most_cost: float | None  # None too if an answer's length has no limit


def _estimate(jobs: Sequence[CallJob], lengths: Sequence[int]) -> Estimate:
    sizes = []
    limits = []
    for job in jobs:
        request = job.request()
        sizes.append(Size.of(request))
        limits.append(output_limit(request))
    price = jobs[0].upstream.price
    length = fmean(lengths or [min(limit or ASSUMED_OUTPUT_TOKENS, ASSUMED_OUTPUT_TOKENS) for limit in limits])
    likely = fmean(size.likely_tokens for size in sizes)
    most = fmean(size.most_tokens for size in sizes)
    cost = priced(price, likely, length)
    most_cost = priced(price, most, fmean(limit or 0 for limit in limits))
    if price and price.output and None in limits:
        most_cost = None
    calls = len(jobs)
    return Estimate(
        calls=calls,
        input_tokens=round(calls * likely),
        output_tokens=round(calls * length),
        cost=None if cost is None else calls * cost,
        most_cost=None if most_cost is None else calls * most_cost,
    )


def estimates(jobs: Sequence[CallJob], lengths: Mapping[str, Sequence[int]]) -> dict[str, Estimate]:
    """`lengths` has the output tokens of each model's answers so far."""
    by_model: dict[str, list[CallJob]] = {}
    for job in jobs:
        by_model.setdefault(job.upstream.name, []).append(job)
    return {model: _estimate(own, lengths.get(model, ())) for model, own in by_model.items()}
