"""Each column's contribution to a prediction: sampled Shapley values."""

import numpy as np

from tabfit.predictor.predictor import Predictor

ORDERS = 4
PIECE_FLOATS = 8_000_000


def explain(predictor: Predictor, x: np.ndarray) -> tuple[float, dict[str, np.ndarray]]:
    """The typical row's prediction, and the contributions that lead from it to each row's.

    Columns are switched from typical to actual one by one, and each is credited with the change.
    Whatever the order, the changes add up to the whole; several orders share out interactions.
    """
    names, codes = predictor.features.origin_names, predictor.features.origin_codes
    switches, typical = codes == np.arange(len(names))[:, None], predictor.features.typical_row()
    random = np.random.default_rng(0)
    orders = [random.permutation(len(names)) for _ in range(ORDERS)]
    orders += [order[::-1] for order in orders]
    base = float(predictor.outputs(typical[None])[0, 0])

    contributions = np.zeros((len(names), len(x)))
    size = max(1, PIECE_FLOATS // switches.size)
    for start in range(0, len(x), size):
        piece = x[start : start + size]
        whole = predictor.outputs(piece)
        for order in orders:
            switched = np.logical_or.accumulate(switches[order[:-1]])
            between = np.where(switched[:, None], piece, typical).reshape(-1, x.shape[1])
            path = [
                np.full_like(whole, base),
                predictor.outputs(between).reshape(-1, len(piece)),
                whole,
            ]
            contributions[order, start : start + size] += np.diff(np.concatenate(path), axis=0)
    return base, dict(zip(names, contributions / len(orders), strict=True))
