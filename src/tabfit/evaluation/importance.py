"""How much the error rises when a column is shuffled."""

import math

import numpy as np

from tabfit.evaluation.diagnostics import Diagnostics
from tabfit.metrics import METRICS, Metric

# In one round, over all its shuffles.
SHUFFLED_ROWS, SHUFFLED_CELLS = 40_000, 50_000_000
FEWEST_ROWS = 50
# Where the cells do not suffice for each column, groups are shuffled, and one in so many goes on.
NARROWING = 4


def importance(found: Diagnostics, metric: Metric = METRICS["rmse"]) -> dict[str, float]:
    """The largest first. Of a wide table, only the columns of the groups that matter most."""
    names, codes = found.predictor.features.origin_names, found.predictor.features.origin_codes
    candidates = np.arange(len(names))
    shuffles = SHUFFLED_CELLS // (FEWEST_ROWS * len(codes))
    while len(candidates) > shuffles:
        size = math.ceil(len(candidates) / shuffles)
        groups = np.resize(candidates, (math.ceil(len(candidates) / size), size))
        rises = _rises(found, metric, [np.isin(codes, group) for group in groups])
        candidates = np.unique(groups[np.argsort(-rises)[: shuffles // NARROWING]])
    rises = _rises(found, metric, [codes == code for code in candidates])
    return {names[candidates[at]]: float(rises[at]) for at in np.argsort(-rises, kind="stable")}


def _rises(found: Diagnostics, metric: Metric, masks: list[np.ndarray]) -> np.ndarray:
    rows, random = len(found.x), np.random.default_rng(0)
    budget = min(SHUFFLED_ROWS, SHUFFLED_CELLS // found.x.shape[1]) // len(masks)
    count = int(np.clip(budget, FEWEST_ROWS, min(4000, 3 * rows + FEWEST_ROWS)))
    kept, other = (np.resize(random.permutation(rows), count) for _ in range(2))
    x, donors = found.x[kept], found.x[random.permutation(other)]
    y, _, weight = found.predicted.take(kept)
    shuffled = (found.predictor.outputs(np.where(mask, donors, x))[0] for mask in masks)
    errors = np.array([metric(y, predictions, weight) for predictions in shuffled])
    return errors - metric(y, found.outputs[0, kept], weight)
