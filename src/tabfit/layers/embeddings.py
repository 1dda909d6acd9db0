"""Embeddings of numbers, with which a small network can follow steps and sharp bends."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tabfit.arrays import take
from tabfit.layers import Module, zeros
from tabfit.layers.functional import Array, cast, exp, index_select

SOFT_LIMIT = 3.0
INPUT_GAIN = 2.5
# A basis function half as wide is lower by this power of two.
SMOOTHNESS = 0.6
# A much repeated value takes fewer knots than its share of the rows.
TIE_POWER = 0.7
CELLS_A_KNOT = 16


class Ranks(NamedTuple):
    """All numbers' distinct stored values end to end, each number's padded with infinities."""

    values: np.ndarray
    positions: np.ndarray
    slopes: np.ndarray
    starts: np.ndarray
    """For each cell of each number's grid, the last value before it."""
    strides: list[int]
    """Of a bisection that spans the fullest cell."""


class PiecewiseLinearEmbeddings(Module):
    """Learned curves for each number, after Gorishniy, Rubachev and Babenko (2022).

    A number's rank among the training rows is its position in a table of `knots + 1` entries,
    between which a curve is straight. The table is a sum of triangular basis functions of every
    width: wide ones learn fast and narrow ones slowly, so detail appears only where the data
    insists.
    """

    persistent = ("start", "shared_range", "shared_values", "shared_positions")

    def __init__(
        self, width: int, columns: list[int], channels: int, knots: int, members: int
    ) -> None:
        """`columns` are the inputs that are embedded, of the `width` that all members share."""
        self.channels, self.knots = channels, knots
        grid = np.linspace(0, 1, knots + 1)
        spans = 2 ** np.arange(1, int(math.log2(knots)) + 1)
        triangles = [
            (1 - abs(grid - np.linspace(0, 1, span + 1)[:, None]) * span).clip(min=0)
            * (span / 2) ** -SMOOTHNESS
            for span in spans
        ]
        self.basis = np.concatenate(triangles, dtype=np.float32)
        self.resolution = np.arange(len(spans)).repeat(spans + 1)
        self.columns = np.array(columns, dtype=np.int64)
        self.start = zeros(members, len(columns), channels, knots + 1)
        self.shared_range = zeros(3, width)  # Low, high and mean.
        self.shared_values = zeros(len(columns), 2 * knots + 1)
        self.shared_positions = zeros(len(columns), 2 * knots + 1)

    def adapt(self, inputs: np.ndarray, draws: np.ndarray) -> None:
        """`draws` is [members, 2, numbers, channels, 1] of uniform random numbers."""
        self.shared_range[:] = inputs.min(0), inputs.max(0), _softly_clipped(inputs).mean(0, float)
        for at, column in enumerate(inputs[:, self.columns].T):
            values, counts = np.unique(column, return_counts=True)
            ranks = np.cumsum(counts**TIE_POWER) - counts**TIE_POWER / 2
            ranks = (ranks - ranks[0]) / max(ranks[-1] - ranks[0], 1e-9)
            kept = np.searchsorted(ranks, np.linspace(0, ranks[-1], 2 * self.knots + 1))
            self.shared_values[at] = values[kept]
            self.shared_positions[at] = ranks[kept] * (self.knots - 1e-3)

        # Every member starts from other gentle waves, which keeps the ensemble diverse.
        grid = np.linspace(0, 1, self.knots + 1, dtype=np.float32)
        channel = np.arange(self.channels, dtype=np.float32)[:, None]
        waves = 6 ** ((channel + draws[:, 0]) / self.channels)
        self.start[:] = 0.8 * waves**-0.7 * np.cos(math.pi * (waves * grid + 2 * draws[:, 1]))

    def encode(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inputs, held to their training range, and [rows, numbers] of positions."""
        low, high, mean = self.shared_range[:, :, None]
        held = np.minimum(np.maximum(inputs.T, low), high)
        clipped, ranks = _softly_clipped(held), self._ranks
        numbers = np.take(held, self.columns, 0)
        at = take(ranks.starts, self._cells(np.take(clipped, self.columns, 0)))
        for stride in ranks.strides:
            at = at + (take(ranks.values, at + stride) <= numbers).astype(np.int64) * stride
        beyond = numbers - take(ranks.values, at)
        positions = take(ranks.positions, at) + beyond * take(ranks.slopes, at)
        return ((clipped - mean) * INPUT_GAIN).T, positions.T

    def table(self, weights: Mapping[str, Array], dtype: Any) -> Array:
        """[members, numbers, channels, knots + 1]. `sharpness` is each resolution's log gain."""
        gains = index_select(exp(weights["sharpness"]), 3, weights["resolution"])
        heights = cast(weights["embeddings"] * gains, dtype)
        return weights["start"] + heights @ cast(weights["basis"], dtype)

    def _cells(self, clipped: np.ndarray) -> np.ndarray:
        """Of softly clipped [numbers, rows], on an even grid. Both limits lie in mid-cell."""
        count = CELLS_A_KNOT * self.knots
        cells = (clipped * ((count - 1) / (2 * SOFT_LIMIT)) + count / 2).astype(np.int64)
        return cells + np.arange(len(self.columns))[:, None] * count

    @cached_property
    def _ranks(self) -> Ranks:
        """The grid leaves a search of two or three steps, where plain bisection takes eight."""
        values, positions = self.shared_values, self.shared_positions
        is_distinct = np.diff(values, prepend=-np.inf) > 0
        cells = self._cells(_softly_clipped(values))[is_distinct]
        counts = np.bincount(cells, minlength=len(values) * CELLS_A_KNOT * self.knots)
        counts = counts.reshape(len(values), CELLS_A_KNOT * self.knots)
        steps = int(counts.max(initial=0)).bit_length()

        padded = np.full((3, len(values), values.shape[1] + 2**steps), np.inf, dtype=np.float32)
        number, place = is_distinct.nonzero()[0], (is_distinct.cumsum(1) - 1)[is_distinct]
        values, positions = values[is_distinct], positions[is_distinct]
        runs = np.diff(values, append=np.inf).clip(min=1e-30)
        slopes = np.diff(positions, append=0) / runs * (np.diff(number, append=-1) == 0)
        padded[:, number, place] = values, positions, slopes
        firsts = np.arange(len(counts))[:, None] * padded.shape[2]
        starts = firsts + (counts.cumsum(1) - counts - 1).clip(min=0)
        flat = (part.ravel() for part in (*padded, starts))
        return Ranks(*flat, [2**step for step in reversed(range(steps))])  # type: ignore[call-arg]


def _softly_clipped(inputs: np.ndarray) -> np.ndarray:
    return inputs / np.sqrt(inputs * inputs * SOFT_LIMIT**-2 + 1)
