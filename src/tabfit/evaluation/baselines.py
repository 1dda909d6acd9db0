"""Simpler ways to predict, with the model's objective and scored on the same rows."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from tabfit.evaluation.outcome import Metrics
from tabfit.evaluation.scoring import errors
from tabfit.features.dataset import Dataset
from tabfit.objectives import Objective, ranking_metric
from tabfit.sampling import subsample
from tabfit.settings.schema import Settings
from tabfit.splitters import TEST
from tabfit.table.table import Table

BOOSTING_CELLS = 4_000_000
BOOSTING_LEVELS = 250
# With fewer cells its threads gain nothing, and on a busy machine they cost a great deal.
THREADED_CELLS = 1_000_000


def constant_baseline(data: Dataset, val_rows: np.ndarray, settings: Settings) -> Metrics:
    """The objective's best constant. Its keys say `mean`, which it is under squared error."""
    objective, metric = Objective.of(settings), ranking_metric(settings)

    def constant(rows: np.ndarray) -> float:
        return objective.fit_intercept_only(data.rates(rows), data.rate_weights(rows, 1))

    by_fold, overall = np.zeros(data.split.folds), constant(data.train_rows)
    for fold in data.split.cross_validation():
        by_fold[fold.validation] = constant(data.rows_in(fold.train))
    metrics: Metrics = {}
    for part, rows, rates in (
        ("train", data.train_rows, overall),
        ("val", val_rows, by_fold[data.fold[val_rows]]),
        ("test", data.test_rows, overall),
    ):
        metrics |= errors(f"baseline_mean_{part}", data, rows, rates * data.exposure[rows], metric)
    return metrics


def costly_baselines(data: Dataset, table: Table, settings: Settings) -> Metrics:
    """Those that the splitter names, on the test rows."""
    metrics: Metrics = {}
    for name in data.split.baselines if len(data.test_rows) else ():
        predictions = TEST_BASELINES[name](data, table, settings)
        prefix = f"baseline_{name}_test"
        metrics |= errors(prefix, data, data.test_rows, predictions, ranking_metric(settings))
    return metrics


def _previous_value(data: Dataset, table: Table, settings: Settings) -> np.ndarray:
    """The target `features.horizon` timestamps earlier, within each series."""
    recent = data.split.folds - 3  # Enough history, and a fraction of a large table.
    rows = np.flatnonzero((data.fold == TEST) | (data.fold >= max(0, recent)))
    series = table.hashes(data.features.series_columns)
    frame = pd.DataFrame({"series": series[rows], "time": data.unit[rows], "y": data.y[rows]}, rows)
    means = frame.groupby(["series", "time"])["y"].mean()
    earlier = means.groupby("series").shift(settings.features.horizon).rename("previous")
    test = frame.loc[data.test_rows].join(earlier, on=["series", "time"])
    return test["previous"].fillna(data.y[data.train_rows].mean()).to_numpy()


def _boosting(data: Dataset, table: Table, settings: Settings) -> np.ndarray:
    """scikit-learn's gradient boosting with its defaults, on a sample of a large table."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    is_code, test = np.arange(data.x.shape[1]) >= len(data.features.inputs), data.test_rows

    def inputs(rows: np.ndarray) -> np.ndarray:
        x = data.take(rows)
        x[:, is_code] = np.minimum(x[:, is_code], BOOSTING_LEVELS)
        return x

    train = subsample(data.train_rows, BOOSTING_CELLS // data.x.shape[1])
    model = HistGradientBoostingRegressor(
        categorical_features=is_code, random_state=0, **Objective.of(settings).boosting_parameters
    )
    weights = data.rate_weights(train, Objective.of(settings).exposure_power)
    pieces = np.array_split(test, len(test) * data.x.shape[1] // BOOSTING_CELLS + 1)
    with threadpool_limits(1 if len(train) * len(is_code) < THREADED_CELLS else None):
        model.fit(
            inputs(train), data.rates(train), sample_weight=weights if np.ptp(weights) else None
        )
        return (
            np.concatenate([model.predict(inputs(piece)) for piece in pieces]) * data.exposure[test]
        )


TEST_BASELINES: dict[str, Callable[[Dataset, Table, Settings], np.ndarray]] = {
    "previous": _previous_value,
    "boosting": _boosting,
}
