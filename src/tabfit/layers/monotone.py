"""Effects that only rise or only fall, whatever the other columns hold."""

from collections.abc import Mapping

import numpy as np

from tabfit.layers import Module, zeros
from tabfit.layers.functional import Array, cast, linear, softplus

SEGMENTS = 24


class MonotoneEffects(Module):
    """The sum over the monotone columns of `softplus(h(others)) * m(column)`.

    `m` is a sum of ramps with positive heights, between knots at the column's quantiles. The
    hidden layers see only the other columns, so each term is monotone by construction.
    """

    persistent = ("shared_knots",)

    def __init__(self, directions: Mapping[int, int], width: int) -> None:
        self.columns = np.array(list(directions))
        self.signs = np.array(list(directions.values()), dtype=np.float32)
        self.others = np.isin(np.arange(width), self.columns, invert=True).astype(np.float32)
        self.shared_knots = zeros(len(directions), SEGMENTS + 1)

    def adapt(self, sample: np.ndarray) -> None:
        """Half the knots are even in rank and half in value, so that a long tail gets some."""
        by_rank = np.quantile(sample[:, self.columns], np.linspace(0, 1, SEGMENTS // 2 + 1), axis=0)
        shares = (np.arange(SEGMENTS // 2)[:, None] + 0.5) / (SEGMENTS // 2)
        by_value = by_rank[0] + shares * (by_rank[-1] - by_rank[0])
        self.shared_knots[:] = np.sort(np.concatenate([by_rank, by_value]), axis=0).T

    def encode(self, x: np.ndarray) -> np.ndarray:
        """[rows, columns] → [rows, monotone columns, SEGMENTS]: each ramp, zero at the median."""
        knots, lengths = self.shared_knots, np.diff(self.shared_knots)

        def ramps(values: np.ndarray) -> np.ndarray:
            return (values[:, :, None] - knots[:, :-1]).clip(0, lengths) / lengths.clip(min=1e-30)

        values = np.take(x, self.columns, 1)
        return (ramps(values) - ramps(knots[None, :, SEGMENTS // 2])) * self.signs[:, None]

    def curves(self, weights: Mapping[str, Array], ramps: Array) -> Array:
        """`m`: [members, rows, monotone columns]."""
        heights = softplus(cast(weights["monotone_steps"], None)) / SEGMENTS
        return (ramps * heights[:, None]).sum(3)

    def forward(self, weights: Mapping[str, Array], hidden: Array, curves: Array) -> Array:
        """[members, rows, units] → [members, rows]."""
        gains = linear(hidden, weights["monotone_weight"], weights["monotone_bias"])
        return (softplus(cast(gains, None)) * curves).sum(2)
