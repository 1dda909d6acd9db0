"""Bounding the work on a large table."""

import numpy as np


def evenly(index: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the positions, in order; at random, so that no cycle in the rows is hit."""
    if len(index) <= most:
        return index
    return index[np.sort(np.random.default_rng(0).choice(len(index), most, replace=False))]
