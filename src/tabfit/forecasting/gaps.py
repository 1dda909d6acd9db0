"""Statistics of arrays with NaN for gaps: quicker than NumPy's, and silent if nothing is known."""

import numpy as np

# For functions in which 0 / 0 and the like are meant to give a gap.
quietly = np.errstate(all="ignore")


@quietly
def nanmean(values: np.ndarray, axis: int = 1) -> np.ndarray:
    """The axis stays, with a length of 1."""
    sums = values.sum(axis, keepdims=True)
    if not np.isnan(sums).any():
        return sums / values.shape[axis]
    gaps = np.isnan(values)
    counts = values.shape[axis] - gaps.sum(axis, dtype=np.int32, keepdims=True)
    return np.where(gaps, 0, values).sum(axis, keepdims=True) / counts.astype(sums.dtype)


def nanmedian(values: np.ndarray, axis: int = 1) -> np.ndarray:
    """Of an even number of values, the lower of the middle two."""
    counts = values.shape[axis] - np.isnan(values).sum(axis, dtype=np.int32, keepdims=True)
    return np.take_along_axis(np.sort(values, axis), (counts - 1) // 2, axis).squeeze(axis)


def filled(values: np.ndarray, fallback: np.ndarray | float = 0) -> np.ndarray:
    return np.where(np.isnan(values), fallback, values)


def by_season(values: np.ndarray, season: int) -> np.ndarray:
    """[windows, steps] → [windows, seasons, season]."""
    return values.reshape(len(values), values.shape[1] // season, season)
