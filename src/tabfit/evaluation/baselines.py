"""Simpler ways to predict, scored on the same rows as the model."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from tabfit.evaluation.metrics import rmse
from tabfit.evaluation.outcome import Metrics
from tabfit.features.dataset import Dataset
from tabfit.sampling import subsample
from tabfit.splitters import TEST
from tabfit.table.table import Table

BOOSTING_CELLS = 4_000_000
BOOSTING_LEVELS = 250
# With fewer cells its threads gain nothing, and on a busy machine they cost a great deal.
THREADED_CELLS = 1_000_000


def mean_baseline(data: Dataset, val_rows: np.ndarray) -> Metrics:
    train = data.train_rows
    fold, weight = data.fold[train], data.weight[train]
    sums, weights = np.bincount(fold, data.y[train] * weight), np.bincount(fold, weight)
    mean = sums.sum() / weights.sum()
    metrics = {"baseline_mean_train_rmse": rmse(data, train, mean)}
    if len(val_rows):
        if data.metadata.split.is_forecast:
            by_fold = np.append(mean, (sums.cumsum() / weights.cumsum())[:-1])
        else:
            by_fold = (sums.sum() - sums) / (weights.sum() - weights)
        metrics["baseline_mean_val_rmse"] = rmse(data, val_rows, by_fold[data.fold[val_rows]])
    if len(data.test_rows):
        metrics["baseline_mean_test_rmse"] = rmse(data, data.test_rows, mean)
    return metrics


def previous_value_baseline(data: Dataset, table: Table, horizon: int) -> Metrics:
    """The target `horizon` timestamps earlier, within the lags' groups if there are any."""
    if not data.metadata.split.is_forecast or not len(data.test_rows):
        return {}
    recent = data.metadata.split.folds - 3  # Enough history, and a fraction of a large table.
    rows = np.flatnonzero((data.fold == TEST) | (data.fold >= max(0, recent)))
    frame = pd.DataFrame({"group": 0, "time": data.unit[rows], "y": data.y[rows]}, index=rows)
    lags = data.metadata.features.lags
    for name in lags.groups if lags else ():
        column = table.columns(name)
        keys = column.levels[name].texts() if name in column.levels else column.values[name]
        frame["group"] = frame.groupby(["group", keys[rows]], dropna=False).ngroup()
    earlier = frame.groupby(["group", "time"])["y"].mean().groupby("group").shift(horizon)
    test = frame.loc[data.test_rows].join(earlier.rename("previous"), on=["group", "time"])
    predictions = test["previous"].fillna(data.y[data.train_rows].mean()).to_numpy()
    return {"baseline_previous_test_rmse": rmse(data, data.test_rows, predictions)}


def boosting_baseline(data: Dataset) -> Metrics:
    """scikit-learn's gradient boosting with its defaults, on a sample of a large table."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    if not len(test := data.test_rows):
        return {}
    is_code = np.arange(data.x.shape[1]) >= len(data.metadata.features.inputs)

    def inputs(rows: np.ndarray) -> np.ndarray:
        x = data.take(rows)
        x[:, is_code] = np.minimum(x[:, is_code], BOOSTING_LEVELS)
        return x

    train = subsample(data.train_rows, BOOSTING_CELLS // data.x.shape[1])
    model = HistGradientBoostingRegressor(categorical_features=is_code, random_state=0)
    weights = data.weight[train] if data.metadata.table_schema.name_of("weight") else None
    pieces = np.array_split(test, len(test) * data.x.shape[1] // BOOSTING_CELLS + 1)
    with threadpool_limits(1 if len(train) * len(is_code) < THREADED_CELLS else None):
        model.fit(inputs(train), data.y[train], sample_weight=weights)
        predictions = np.concatenate([model.predict(inputs(piece)) for piece in pieces])
    return {"baseline_boosting_test_rmse": rmse(data, test, predictions)}
