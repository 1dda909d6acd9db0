"""The matrix of a whole table, in which no training row's features come from its own fold."""

from collections.abc import Iterator

import numpy as np

from tabfit.features.pipeline import Features
from tabfit.steps import TrainingSample


def cross_fitted_batches(features: Features, sample: TrainingSample) -> Iterator[np.ndarray]:
    """Test rows get the features as they are saved, and each fold those fitted without it."""
    table, fold, start = sample.prepared.table, sample.prepared.fold, 0
    copies = [step.cross_fit(sample) for step in features.steps]
    if not any(copies):
        yield from (np.ascontiguousarray(features.transform(rows).x) for rows in table.batches())
        return
    for rows in table.batches():
        x = np.empty((len(rows), len(features.origins)), dtype=np.float32)
        folds, start = fold[start : start + len(rows)].clip(min=-1), start + len(rows)
        for number in np.unique(folds).tolist():
            steps = [
                by_fold[number] if by_fold and number >= 0 else step
                for step, by_fold in zip(features.steps, copies, strict=True)
            ]
            index = np.flatnonzero(folds == number)
            x[index] = features.replace(steps=steps).transform(rows.take(index)).x
        yield x
