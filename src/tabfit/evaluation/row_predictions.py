"""`results/predictions.parquet`: each row's prediction by a model that did not train on it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tabfit.features.dataset import Dataset
from tabfit.predictor.writers import write_parquet
from tabfit.splitters import TEST
from tabfit.table.table import Table

PIECE_ROWS = 500_000
SIDES = pa.array(["train", "test", "unused"])


def by_row(count: int, *parts: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """From (rows, predictions), one for each row: the mean of its own, or NaN if it has none."""
    rows, predictions = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    with np.errstate(invalid="ignore"):
        return np.bincount(rows, predictions, count) / np.bincount(rows, minlength=count)


def write_predictions(predictions: np.ndarray, data: Dataset, table: Table, path: Path) -> None:
    write_parquet(_pieces(predictions, data, table), path)


def _pieces(predictions: np.ndarray, data: Dataset, table: Table) -> Iterator[pa.Table]:
    names = pa.array([name for name, _ in table.files])
    starts = np.cumsum([0, *(count for _, count in table.files)])
    for start in range(0, table.count, PIECE_ROWS):
        rows = np.arange(start, min(start + PIECE_ROWS, table.count))
        fold = data.fold[rows]
        columns = {
            "row": rows + 1,
            "side": SIDES.take(np.where(fold >= 0, 0, np.where(fold == TEST, 1, 2))),
            "fold": pa.array(fold, mask=fold < 0),
            "actual": pa.array(data.y[rows], from_pandas=True),
            "prediction": pa.array(predictions[rows], from_pandas=True),
        }
        if len(names) > 1:
            file = np.searchsorted(starts, rows, side="right") - 1
            columns |= {"file": names.take(file), "file_row": rows - starts[file] + 1}
        yield pa.table(columns)
