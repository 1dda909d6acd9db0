"""How much the RMSE rises when a column is shuffled."""

import math

import numpy as np

from tabfit.evaluation.diagnostics import Diagnostics

# In one round, over all its shuffles.
SHUFFLED_ROWS, SHUFFLED_CELLS = 40_000, 50_000_000
FEWEST_ROWS = 50
# Where the cells do not suffice for each column, groups are shuffled, and one in so many goes on.
NARROWING = 4


def importance(found: Diagnostics) -> dict[str, float]:
    """The largest first. Of a wide table, only the columns of the groups that matter most."""
    names, codes = found.predictor.features.origin_names, found.predictor.features.origin_codes
    candidates = np.arange(len(names))
    shuffles = SHUFFLED_CELLS // (FEWEST_ROWS * len(codes))
    while len(candidates) > shuffles:
        size = math.ceil(len(candidates) / shuffles)
        groups = np.resize(candidates, (math.ceil(len(candidates) / size), size))
        rises = _rises(found, [np.isin(codes, group) for group in groups])
        candidates = np.unique(groups[np.argsort(-rises)[: shuffles // NARROWING]])
    rises = _rises(found, [codes == code for code in candidates])
    return {names[candidates[at]]: float(rises[at]) for at in np.argsort(-rises, kind="stable")}


def _rises(found: Diagnostics, masks: list[np.ndarray]) -> np.ndarray:
    rows, random = len(found.y), np.random.default_rng(0)
    budget = min(SHUFFLED_ROWS, SHUFFLED_CELLS // found.x.shape[1]) // len(masks)
    count = int(np.clip(budget, FEWEST_ROWS, min(4000, 3 * rows + FEWEST_ROWS)))
    kept, other = (np.resize(random.permutation(rows), count) for _ in range(2))
    x, donors, y = found.x[kept], found.x[random.permutation(other)], found.y[kept]
    errors = [found.predictor.outputs(np.where(mask, donors, x))[0] - y for mask in masks]
    return np.sqrt(np.mean(np.square(errors), axis=1)) - np.sqrt(np.mean(found.errors[kept] ** 2))
