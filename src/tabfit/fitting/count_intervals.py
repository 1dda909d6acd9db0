"""Intervals for counts and costs, from the out-of-fold targets of rows with a like prediction."""

import numpy as np

from tabfit.fitting.blending import Validated
from tabfit.fitting.calibration import conformal_quantiles
from tabfit.predictor.intervals import LEVELS, CountIntervals

MOST_BINS, BIN_ROWS = 12, 250


def with_count_intervals(validated: Validated, power: float) -> Validated:
    """Mondrian conformal prediction (Vovk et al., 2005) on Pearson residuals, binned by mean."""
    y, weight = validated.dataset.y[validated.rows], validated.dataset.weight[validated.rows]
    mean = validated.predictions.clip(min=1e-300)
    residuals = (y - mean) / mean ** (power / 2)
    bins = np.array_split(np.argsort(mean), int(np.clip(len(y) // BIN_ROWS, 1, MOST_BINS)))
    below, above = [], []
    for rows in bins:
        # Where zeros alone would fill the lower tail, the interval starts at 0 and all that may
        # fall outside lies above it.
        starts_at_zero = np.average(y[rows] == 0, weights=weight[rows]) > (1 - LEVELS) / 2
        lower = conformal_quantiles(-residuals[rows], weight[rows], (1 + LEVELS) / 2)
        upper_levels = np.where(starts_at_zero, LEVELS, (1 + LEVELS) / 2)
        upper = conformal_quantiles(residuals[rows], weight[rows], upper_levels)
        below.append(np.where(starts_at_zero, -1e30, -lower).astype(np.float32).tolist())
        above.append(upper.astype(np.float32).tolist())
    intervals = CountIntervals(
        power=power,
        edges=[float(mean[rows[0]]) for rows in bins[1:]],
        below=below,
        above=above,
        is_whole=not (y % 1).any(),
        largest=float(mean.max()),
    )
    return validated.replace_blend(intervals=intervals)
