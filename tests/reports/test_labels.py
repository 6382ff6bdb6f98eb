"""Labels and axes of the plots."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text

from router_heads.reports.labels import Labels
from router_heads.reports.page import as_quality_axis


def test_in_a_crowd_no_label_covers_a_point_or_another_label_and_quality_ends_at_100():
    points = np.random.default_rng(0).normal([0.5, 0.93], [0.1, 0.04], (25, 2)).clip(0, 1)
    axes = Figure(figsize=(9, 5)).add_subplot()
    axes.plot(*points.T, "s")
    as_quality_axis(axes)
    labels = Labels(axes, points, np.empty((0, 2)))
    for index, point in enumerate(points):
        labels.add(f"a model of number {index}", tuple(point), "black")
    axes.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in axes.texts]
    assert len(boxes) >= 20
    assert not any(box.count_contains(axes.transData.transform(points)) for box in boxes)
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert axes.get_ylim()[1] == 1
