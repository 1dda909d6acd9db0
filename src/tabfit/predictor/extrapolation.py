"""What a prediction and its interval do beyond the range of the training rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tabfit.arrays import stack, where_rows, which_may_hold
from tabfit.records import FrozenRecord

ByRow = np.ndarray | float
"""A value for each row, or one for all."""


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

    @cached_property
    def terms(self) -> np.ndarray:
        """[5, 1]: all but its value."""
        terms = self.slope, self.slope_gain, self.slope_error, self.offset_error, self.reach
        return np.array(terms)[:, None]


class Range(FrozenRecord):
    column: int
    span: float
    """Of most training values; it is the unit of distance."""
    low: Edge
    high: Edge


class Beyond(NamedTuple):
    """What leaving the training range adds to the raw output and its variance; and how far."""

    change: ByRow = 0.0
    variance: ByRow = 0.0
    distance: ByRow = 0.0


class Extrapolation(FrozenRecord):
    ranges: list[Range]
    holds_inputs: bool
    """Whether the networks see inputs held to their range, and the slopes take over from there."""

    def are_outside(self, x: np.ndarray) -> np.ndarray:
        """For each row, whether it leaves the training range."""
        low, high, _ = self._limits
        numbers = x[:, : len(low)]
        return np.logical_or.reduce((numbers < low) | (numbers > high), axis=1)

    def inside(self, x: np.ndarray) -> np.ndarray:
        """`x` held to the training range."""
        low, high, _ = self._limits
        held = np.minimum(np.maximum(x[:, : len(low)], low), high)
        return np.concatenate([held, x[:, len(low) :]], axis=1)

    def beyond(self, x: np.ndarray, at_edge: np.ndarray, are_outside: np.ndarray) -> Beyond:
        """`at_edge` is the raw prediction for `inside(x)`, and some rows must be outside."""
        return Beyond(*where_rows(are_outside, lambda rows: self._beyond(x[rows], at_edge[rows])))

    def continued(
        self, excess: np.ndarray, at_edge: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each column that some row leaves, with what it adds to the output and its variance."""
        reached = at_edge
        for column in which_may_hold(excess != 0):
            if found := self._sloped.get(column):
                terms = np.where(excess[column] > 0, found.high.terms, found.low.terms)
                (slope, gain, slope_error, offset_error, reach), length = terms, abs(excess[column])
                slope, followed = slope + gain * reached, np.minimum(length, reach)
                of_slope = slope_error * length + np.abs(slope) * (length - followed)
                of_offset = offset_error * np.minimum(10 * length / found.span, 1)
                yield column, slope * followed, of_slope**2 + of_offset**2
                reached = reached + slope * followed

    def _beyond(self, x: np.ndarray, at_edge: np.ndarray) -> np.ndarray:
        """[3, rows], as in `Beyond`."""
        excess = self.excess(x)
        change = variance = np.zeros(len(x))
        for _, added, of_column in self.continued(excess, at_edge):
            change, variance = change + added, variance + of_column
        distance = (abs(excess) / self._limits[2][:, None]).max(axis=0)
        return stack([change * self.holds_inputs, variance, distance])

    def excess(self, x: np.ndarray) -> np.ndarray:
        """How far each row lies beyond the range: [leading columns, rows]."""
        return (x - self.inside(x)).T[: len(self._limits[0])].astype(np.float64)

    @cached_property
    def _sloped(self) -> dict[int, Range]:
        """By column. Of a wide table, most only add to the distance."""
        return {r.column: r for r in self.ranges if r.low.terms.any() or r.high.terms.any()}

    @cached_property
    def _limits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The low and high ends and the spans of the leading columns, up to the last range's."""
        by_column = {r.column: (r.low.value, r.high.value, r.span) for r in self.ranges}
        columns = range(max(by_column, default=0) + 1)
        low, high, spans = np.array([by_column.get(at, (-np.inf, np.inf, 1)) for at in columns]).T
        return low.astype(np.float32), high.astype(np.float32), spans
