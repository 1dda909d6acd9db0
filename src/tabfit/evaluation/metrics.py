"""Errors in the target's units."""

import numpy as np

from tabfit.evaluation.outcome import Metrics
from tabfit.features.dataset import Dataset
from tabfit.predictor.predictor import Predictor
from tabfit.sampling import subsample

TRAIN_ROWS = 100_000
TEST_BLOCKS = 20
# Student's t for a 95% range from that many blocks.
T_95 = 2.09
PIECE_ROWS = 200_000


def errors(name: str, data: Dataset, rows: np.ndarray, predictions: np.ndarray) -> Metrics:
    if not len(rows):
        return {}
    y, weight = data.y[rows], data.weight[rows]
    mse = np.average((predictions - y) ** 2, weights=weight)
    metrics = {
        f"{name}_rmse": np.sqrt(mse),
        f"{name}_mse": mse,
        f"{name}_mae": np.average(np.abs(predictions - y), weights=weight),
    }
    if variance := np.average((y - np.average(y, weights=weight)) ** 2, weights=weight):
        metrics[f"{name}_r2"] = 1 - mse / variance
    return {key: float(value) for key, value in metrics.items()}


def rmse(data: Dataset, rows: np.ndarray, predictions: np.ndarray | float) -> float:
    return float(np.sqrt(np.average((predictions - data.y[rows]) ** 2, weights=data.weight[rows])))


def predict_rows(
    predictor: Predictor, data: Dataset, rows: np.ndarray, level: float | None = None
) -> np.ndarray:
    pieces = np.array_split(rows, len(rows) // PIECE_ROWS + 1)
    return np.concatenate([predictor.outputs(data.take(piece), level) for piece in pieces], axis=1)


def score(
    predictor: Predictor, data: Dataset, val_rows: np.ndarray, val_predictions: np.ndarray
) -> Metrics:
    """Test figures cover every test row; training figures, a sample of a large table."""
    train = subsample(data.train_rows, TRAIN_ROWS)
    metrics = errors("train", data, train, predict_rows(predictor, data, train)[0])
    metrics |= errors("val", data, val_rows, val_predictions)
    folds = data.fold[val_rows]
    by_fold = [
        rmse(data, val_rows[folds == f], val_predictions[folds == f]) for f in np.unique(folds)
    ]
    if len(by_fold) > 1:
        metrics["val_rmse_std"] = float(np.std(by_fold, ddof=1))
    if not len(test := data.test_rows):
        return metrics

    predictions, *bounds = predict_rows(predictor, data, test, predictor.level(None))
    metrics |= errors("test", data, test, predictions)
    if len(test) >= TEST_BLOCKS:
        metrics |= _rmse_range(data, test, predictions, metrics["test_mse"])
    if bounds:
        (lower, upper), y = bounds, data.y[test]
        metrics["test_coverage"] = float(np.mean((lower <= y) & (y <= upper)))
        metrics["test_interval_width"] = float(np.mean(upper - lower))
    return metrics


def _rmse_range(data: Dataset, rows: np.ndarray, predictions: np.ndarray, mse: float) -> Metrics:
    """A 95% range from blocks of rows. Errors close in time are alike, so they share one."""
    order = np.argsort(data.unit[rows], kind="stable")
    blocks = [
        rmse(data, rows[part], predictions[part]) ** 2
        for part in np.array_split(order, TEST_BLOCKS)
    ]
    margin = T_95 * np.std(blocks, ddof=1) / np.sqrt(TEST_BLOCKS)
    # As a factor: a few large errors make the range lopsided, and it never reaches zero.
    factor = float(np.exp(margin / (2 * mse))) if mse else 1
    return {"test_rmse_low": mse**0.5 / factor, "test_rmse_high": mse**0.5 * factor}
