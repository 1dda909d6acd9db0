"""Finding single values far above all that their series had before, such as 93,553 for 93.553.

Only earlier values have a say, so a backtest knows no more than a forecast would.
"""

import numpy as np

from tabfit.series.seasons import Seasons

LEAST_RATIO = 30
FEWEST_EARLIER, MOST_EARLIER = 12, 400


def find_spikes(
    series: np.ndarray, ticks: np.ndarray, y: np.ndarray, seasons: Seasons
) -> np.ndarray:
    """Their positions among the given values, which are known and may come in any order."""
    order = np.argsort(series.astype(np.int64) * (np.ptp(ticks) + 1) + ticks, kind="stable")
    series, ticks, size = series[order], ticks[order], np.abs(y[order])
    # The second value of a new level is no spike, as it follows the first.
    before = np.maximum.reduce([np.roll(size, lag) for lag in range(1, 5)])
    found = []
    for at in np.flatnonzero((size > LEAST_RATIO * before) & (np.roll(size, 1) > 0)):
        earlier = slice(max(np.searchsorted(series, series[at]), at - MOST_EARLIER), at)
        # Among mostly zeros, a large value is an order.
        if earlier.stop - earlier.start < FEWEST_EARLIER or not np.median(size[earlier]):
            continue
        ages = ticks[at] - ticks[earlier][size[earlier] * LEAST_RATIO > size[at]]
        is_seasonal = (ages == seasons.main) | (np.abs(ages - seasons.long) <= 2)
        if len(ages) < 2 and not is_seasonal.any():  # One earlier value may be a slip too.
            found.append(at)
    return np.sort(order[found])
