"""Forecasting without an input file."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tabfit.errors import TabfitError, listing
from tabfit.predictor.predictor import Batch, Predictor
from tabfit.reading.dates import date_text


def next_steps(predictor: Predictor) -> Iterator[Batch]:
    """The rows that follow a model's stored history."""
    features = predictor.features
    rows = next(filter(None, (step.future_rows() for step in features.steps)), None)
    if rows is None:
        raise TabfitError("Give a FILE to predict. Only a model with lags forecasts without one.")
    given = {*rows.values, *rows.levels}
    if absent := [name for name in features.required_columns if name not in given]:
        raise TabfitError(
            f"Give a FILE with the next rows: this model also needs {listing(absent)}."
        )
    cells = {name: pa.array(list(map(date_text, times))) for name, times in rows.values.items()}
    for name, levels in rows.levels.items():
        cells[name] = pa.array(
            map(predictor.schema.column(name).shown, levels.texts()), pa.string()
        )
        if name in features.number_columns:
            rows.values[name] = np.array([float(key or "nan") for key in levels.texts()])
    yield Batch(cells, rows, features.transform(rows))
