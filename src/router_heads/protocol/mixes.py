"""The best that random mixes of two models can do at each cost: the floor that learning must beat."""

from collections.abc import Mapping
from itertools import pairwise

Points = Mapping[str, tuple[float, float]]  # each model's cost and quality


def _slope(start: tuple[float, float], end: tuple[float, float]) -> float:
    return (end[1] - start[1]) / (end[0] - start[0])


def frontier(points: Points) -> list[str]:
    """The corners of the upper concave hull, from the cheapest model to the best."""
    corners: list[str] = []
    for model in sorted(points, key=lambda name: (points[name][0], -points[name][1])):
        if corners and points[model][1] <= points[corners[-1]][1]:
            continue
        while len(corners) > 1:
            before = points[corners[-2]]
            last = points[corners[-1]]
            if _slope(before, last) > _slope(last, points[model]):
                break
            corners.pop()
        corners.append(model)
    return corners


def best_mix(points: Points, cost: float) -> dict[str, float]:
    """Each model's share in the best mix at this mean cost."""
    corners = frontier(points)
    if cost <= points[corners[0]][0]:
        return {corners[0]: 1.0}
    for cheap, dear in pairwise(corners):
        low = points[cheap][0]
        high = points[dear][0]
        if cost < high:
            share = (cost - low) / (high - low)
            return {cheap: 1 - share, dear: share}
    return {corners[-1]: 1.0}
