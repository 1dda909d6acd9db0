"""A model's errors on the training, validation and test rows, in the target's units."""

from typing import NamedTuple

import numpy as np

from tabfit.evaluation.outcome import Metrics
from tabfit.features.dataset import Dataset
from tabfit.metrics import METRICS, Metric, mse
from tabfit.predictor.predictor import Predictor
from tabfit.sampling import subsample

TRAIN_ROWS = 100_000
TEST_BLOCKS = 20
# Student's t for a 95% range from that many blocks.
T_95 = 2.09
# A range rests on the central limit theorem, which needs this many squared errors that count.
FEWEST_EFFECTIVE_ROWS = 30
PIECE_ROWS = 200_000


class Scores(NamedTuple):
    metrics: Metrics
    test_rows: np.ndarray
    test_predictions: np.ndarray


def errors(
    prefix: str, data: Dataset, rows: np.ndarray, predictions: np.ndarray | float, metric: Metric
) -> Metrics:
    """By the run's metric, and by each standard one that these targets allow."""
    if not len(rows):
        return {}
    y, weight = data.y[rows], data.weight[rows]
    found = {m.name: m(y, predictions, weight) for m in (METRICS | {metric.name: metric}).values()}
    return {f"{prefix}_{name}": value for name, value in found.items() if not np.isnan(value)}


def predict_rows(
    predictor: Predictor, data: Dataset, rows: np.ndarray, level: float | None = None
) -> np.ndarray:
    pieces = np.array_split(rows, len(rows) // PIECE_ROWS + 1)
    return np.concatenate([predictor.outputs(data.take(piece), level) for piece in pieces], axis=1)


def score(
    predictor: Predictor,
    data: Dataset,
    val_rows: np.ndarray,
    val_predictions: np.ndarray,
    metric: Metric,
) -> Scores:
    """Test figures cover every test row; training figures, a sample of a large table."""
    train, test = subsample(data.train_rows, TRAIN_ROWS), data.test_rows
    test_predictions, *bounds = predict_rows(predictor, data, test, predictor.level(None))
    metrics: Metrics = {}
    for part, rows, predictions in (
        ("train", train, predict_rows(predictor, data, train)[0]),
        ("val", val_rows, val_predictions),
        ("test", test, test_predictions),
    ):
        metrics |= errors(part, data, rows, predictions, metric)
        y, weight = data.y[rows], data.weight[rows]
        if len(rows) and (variance := mse(y, np.average(y, weights=weight), weight)):
            metrics[f"{part}_r2"] = float(1 - metrics[f"{part}_mse"] / variance)

    folds = [data.fold[val_rows] == fold for fold in np.unique(data.fold[val_rows])]
    by_fold = [errors("val", data, val_rows[f], val_predictions[f], metric) for f in folds]
    for key in metrics.keys() & by_fold[0].keys() if len(by_fold) > 1 else ():
        metrics[f"{key}_std"] = float(np.std([found[key] for found in by_fold], ddof=1))
    held_out = np.concatenate([val_predictions, test_predictions])
    if len(test) >= TEST_BLOCKS and has_light_tail(held_out - data.y[np.append(val_rows, test)]):
        metrics |= _rmse_range(data, test, test_predictions, metrics["test_mse"])
    if len(test) and bounds:
        (lower, upper), y, weight = bounds, data.y[test], data.weight[test]
        metrics["test_coverage"] = float(np.average((lower <= y) & (y <= upper), weights=weight))
        metrics["test_interval_width"] = float(np.average(upper - lower, weights=weight))
    return Scores(dict(sorted(metrics.items())), test, test_predictions)


def has_light_tail(errors: np.ndarray) -> bool:
    """Whether many errors make up the sum of squares. If a few do, larger ones are yet to come."""
    squares = (errors / (np.abs(errors).max() or 1)) ** 2
    needed = min(FEWEST_EFFECTIVE_ROWS, len(errors) / 8)
    return bool(squares.sum() ** 2 >= needed * (squares**2).sum())


def _rmse_range(data: Dataset, rows: np.ndarray, predictions: np.ndarray, whole: float) -> Metrics:
    """A 95% range from blocks of rows. Errors close in time are alike, so they share one."""
    blocks = np.array_split(np.argsort(data.unit[rows], kind="stable"), TEST_BLOCKS)
    by_block = [mse(data.y[rows[at]], predictions[at], data.weight[rows[at]]) for at in blocks]
    margin = T_95 * np.std(by_block, ddof=1) / np.sqrt(TEST_BLOCKS)
    # As a factor: a few large errors make the range lopsided, and it never reaches zero.
    factor = float(np.exp(margin / (2 * whole))) if whole else 1
    return {"test_rmse_low": whole**0.5 / factor, "test_rmse_high": whole**0.5 * factor}
