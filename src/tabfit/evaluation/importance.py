"""How much the RMSE rises when a column is shuffled."""

import numpy as np

from tabfit.evaluation.diagnostics import Diagnostics
from tabfit.predictor.explain import origin_codes

# In one round, over all its shuffles; and in cells, which bounds a wide table.
SHUFFLED_ROWS, SHUFFLED_CELLS = 40_000, 20_000_000
# More columns than this are narrowed down in groups, a round at a time.
MOST_SHUFFLES, NARROWING = 100, 4


def importance(found: Diagnostics) -> dict[str, float]:
    """The largest first. Of a wide table, only the columns of the groups that matter most."""
    names, codes = origin_codes(found.predictor)
    candidates = np.arange(len(names))
    while len(candidates) > MOST_SHUFFLES:
        groups = np.array_split(candidates, MOST_SHUFFLES)
        rises = _rises(found, [np.isin(codes, group) for group in groups])
        leading = np.argsort(-rises)[: MOST_SHUFFLES // NARROWING]
        candidates = np.concatenate([groups[at] for at in leading])
    rises = _rises(found, [codes == own for own in candidates])
    return {names[candidates[at]]: float(rises[at]) for at in np.argsort(-rises, kind="stable")}


def _rises(found: Diagnostics, masks: list[np.ndarray]) -> np.ndarray:
    rows, random = len(found.y), np.random.default_rng(0)
    budget = min(SHUFFLED_ROWS, SHUFFLED_CELLS // found.x.shape[1]) // len(masks)
    count = int(np.clip(budget, 50, min(4000, 3 * rows + 50)))
    own, other = (np.resize(random.permutation(rows), count) for _ in range(2))
    x, donors, y = found.x[own], found.x[random.permutation(other)], found.y[own]
    errors = [found.predictor.outputs(np.where(mask, donors, x))[0] - y for mask in masks]
    return np.sqrt(np.mean(np.square(errors), axis=1)) - np.sqrt(np.mean(found.errors[own] ** 2))
