"""What a blank or an unseen level costs, found by blanking each column of validation rows."""

import numpy as np

from tabfit.fitting.blending import Validated
from tabfit.fitting.extrapolation import most_relevant
from tabfit.predictor.intervals import GapErrors, normal_multiple
from tabfit.sampling import subsample

BLANKED_ROWS, BLANKED_COLUMNS, SEARCHED_ROWS, LEVEL = 400, 64, 6000, 0.9
# From the first number of real gaps on, their errors are evidence; from the second, the intervals
# have learnt them unaided.
FEWEST_GAPS, LEARNT_GAPS = 20, 300


def with_gap_errors(validated: Validated) -> Validated:
    features = validated.dataset.features
    sample = validated.sample(SEARCHED_ROWS)
    x, errors = validated.dataset.take(sample.rows), sample.residuals
    kept, blank = subsample(np.arange(len(x)), BLANKED_ROWS), features.typical_row(is_blank=True)
    origins, raw = np.array(features.origins, dtype=object), validated.blend.raw(x[kept])
    changes, deviations = {}, []
    relevant = most_relevant(validated, list(range(len(blank))), BLANKED_COLUMNS)
    for origin in dict.fromkeys(origins[relevant]):
        columns = origins == origin
        is_blank = (x[:, columns] == blank[columns]).all(axis=1)
        real = errors[is_blank & (origin not in features.complete)]
        if len(real) >= LEARNT_GAPS:
            continue
        change = raw - validated.blend.raw(np.where(columns, blank, x[kept]))
        added = _added_deviation(errors[kept] + change, errors[kept])
        if len(real) >= FEWEST_GAPS:  # A gap may mean something, such as "no garage".
            added = (
                min(added, _added_deviation(real, errors)) * (1 - len(real) / LEARNT_GAPS) ** 0.5
            )
        if added and change.any():
            changes[origin] = change / np.sqrt(np.mean(change**2))
            deviations.append(added)
    if not changes:
        return validated
    scaled = np.array(list(changes.values())) * np.array(deviations)[:, None]
    covariance = (scaled @ scaled.T / len(kept)).astype(np.float32)
    gaps = GapErrors(origins=list(changes), covariance=covariance.tolist())
    return validated.replace_blend(gap_errors=gaps)


def _added_deviation(larger: np.ndarray, usual: np.ndarray) -> float:
    """The standard deviation of a normal error that would widen `usual` errors to `larger` ones."""
    wide, narrow = (np.quantile(np.abs(errors), LEVEL) for errors in (larger, usual))
    return float(max(wide**2 - narrow**2, 0) ** 0.5 / normal_multiple(LEVEL))
