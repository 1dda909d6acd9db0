"""What a prediction and its interval do beyond the range of the training rows."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tabfit.records import FrozenRecord


class Edge(FrozenRecord):
    """One end of a column's training range. Slopes are of the raw output, going outwards."""

    value: float
    slope: float = 0
    slope_gain: float = 0
    """Times the prediction at the edge, it adds to the slope: effects often multiply."""
    slope_error: float = 0
    offset_error: float = 0
    """How far the prediction at the edge may lie off the line."""
    reach: float = 0
    """How far the slope is followed."""


class Range(FrozenRecord):
    column: int
    span: float
    """Of most training values; it is the unit of distance."""
    low: Edge
    high: Edge


class Beyond(NamedTuple):
    """For each row."""

    change: np.ndarray
    variance: np.ndarray
    distance: np.ndarray


class Extrapolation(FrozenRecord):
    ranges: list[Range]
    holds_inputs: bool
    """Whether the networks see inputs held to their range, and the slopes take over from there."""

    def inside(self, x: np.ndarray) -> np.ndarray:
        """`x` held to the training range; `x` itself if it lies within."""
        columns, low, high = self._limits
        values = x[:, columns]
        if ((values >= low) & (values <= high)).all():
            return x
        held = x.copy()
        held[:, columns] = values.clip(low, high)
        return held

    def beyond(self, excess: np.ndarray, at_edge: np.ndarray) -> Beyond:
        """`excess` is `x - inside(x)`, and `at_edge` the raw prediction for `inside(x)`."""
        change, variance, distance = np.zeros((3, len(excess)))
        for at in np.flatnonzero(excess[:, self._limits[0]].any(axis=0)):
            found = self.ranges[at]
            for edge, sign in ((found.low, -1), (found.high, 1)):
                length = (sign * excess[:, found.column]).clip(min=0).astype(np.float64)
                slope, followed = (
                    edge.slope + edge.slope_gain * (at_edge + change),
                    length.clip(0, edge.reach),
                )
                change += slope * followed
                variance += (edge.slope_error * length + np.abs(slope) * (length - followed)) ** 2
                variance += (edge.offset_error * (10 * length / found.span).clip(max=1)) ** 2
                distance = np.maximum(distance, length / found.span)
        return Beyond(change * self.holds_inputs, variance, distance)

    @cached_property
    def _limits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ends = np.array([[r.low.value, r.high.value] for r in self.ranges], dtype=np.float32)
        return np.array([r.column for r in self.ranges], dtype=int), *ends.reshape(-1, 2).T  # type: ignore[return-value]
