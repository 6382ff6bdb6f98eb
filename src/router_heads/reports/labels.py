"""Places the names of a plot's points where they cover nothing."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

_NEAR = 8  # points from its mark; a label that lies further away gets a line to it
_DIRECTIONS = np.radians([0, 180, 40, 140, -40, -140, 90, -90])
_OFFSETS = [(reach * np.cos(angle), reach * np.sin(angle)) for reach in (_NEAR, 18, 32, 50) for angle in _DIRECTIONS]
_MARK_RADIUS = 4.5  # points


def _side(offset: float, names: tuple[str, str]) -> str:
    """Return a label's alignment on one axis: the first name for a positive offset, the second for a negative one.

    An offset near zero centres the label.
    """
    return "center" if abs(offset) < 1 else names[int(offset < 0)]


class Labels:
    """The labels of one plot's points.

    Each label goes as near its point as it can, inside the axes and clear of all marks and earlier labels.
    """

    def __init__(self, axes: Axes, marks: np.ndarray, lines: np.ndarray) -> None:
        """Note what to keep clear of, in data coordinates.

        No label may touch one of the `marks`. `lines` are points along lines, which a label avoids if it can.
        """
        self.axes = axes
        self._marks = axes.transData.transform(marks)
        self._lines = axes.transData.transform(lines)
        self._clearance = _MARK_RADIUS * axes.figure.dpi / 72
        self._placed: list[Bbox] = []

    def _label(self, text: str, point: tuple[float, float], offset: tuple[float, float], colour: str) -> Annotation:
        """Draw a label at an offset from its point, with a line to the point if that is far."""
        leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.4, "shrinkA": 0, "shrinkB": 4}
        return self.axes.annotate(
            text,
            point,
            offset,
            textcoords="offset points",
            ha=_side(offset[0], ("left", "right")),
            va=_side(offset[1], ("bottom", "top")),
            color=colour,
            fontsize=8,
            arrowprops=leader if np.hypot(*offset) > _NEAR + 1 else None,
        )

    def _box(self, text: str, point: tuple[float, float], offset: tuple[float, float]) -> Bbox:
        """Return the box on the screen that a label would take, by drawing it and removing it again."""
        trial = self._label(text, point, offset, "black")
        trial.get_window_extent()  # which places the text
        box = Text.get_window_extent(trial).padded(1)
        trial.remove()
        return box

    def _is_free(self, box: Bbox) -> bool:
        """Tell whether a box is inside the axes, and clear of all marks and earlier labels."""
        frame = self.axes.get_window_extent()
        is_inside = frame.contains(box.x0, box.y0) and frame.contains(box.x1, box.y1)
        covers_a_mark = box.padded(self._clearance).count_contains(self._marks)
        return bool(is_inside and not covers_a_mark and not box.count_overlaps(self._placed))

    def add(self, text: str, point: tuple[float, float], colour: str) -> None:
        """Label a point at the nearest free place that covers the least of the lines. If none is free, draw nothing."""
        free_places = []
        for offset in _OFFSETS:
            box = self._box(text, point, offset)
            if self._is_free(box):
                covered_line_points = box.count_contains(self._lines)
                free_places.append((covered_line_points, offset, box))
                if not covered_line_points:
                    break
        if free_places:
            _, offset, box = min(free_places, key=lambda place: place[0])
            self._label(text, point, offset, colour)
            self._placed.append(box)
