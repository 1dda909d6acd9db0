"""Samples of rows, and quantiles of weighted ones."""

import numpy as np
from numpy.typing import ArrayLike

# A model folder gets handed around, so it stores nothing that describes fewer rows than this.
MIN_STORED_ROWS = 5


def subsample(index: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the positions, in order; at random, so that no cycle in the rows is hit."""
    if len(index) <= most:
        return index
    return index[np.sort(np.random.default_rng(0).choice(len(index), most, replace=False))]


def weighted_quantile(values: np.ndarray, levels: ArrayLike, weight: np.ndarray) -> np.ndarray:
    """`np.quantile` of the values, each repeated as often as its weight says."""
    if (weight == 1).all():
        return np.quantile(values, np.asarray(levels))
    order = np.argsort(values)
    ends = np.cumsum(weight[order], dtype=np.float64)
    below, between = np.divmod(np.asarray(levels) * max(ends[-1] - 1, 0), 1)
    low, high = (
        values[order[np.searchsorted(ends, place, side="right").clip(max=len(ends) - 1)]]
        for place in (below, below + 1)
    )
    return low + between * (high - low)
