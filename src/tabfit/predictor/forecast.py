"""Forecasting without an input file."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tabfit.errors import TabfitError, listing
from tabfit.predictor.predictor import Batch, Predictor
from tabfit.reading.dates import date_text


def next_steps(predictor: Predictor) -> Iterator[Batch]:
    """The rows that follow a model's stored history."""
    lags = predictor.features.lags
    if not lags:
        raise TabfitError("Give a FILE to predict. Only a model with lags forecasts without one.")
    rows = lags.next_rows()
    features = predictor.features
    needed = [*features.columns, *(own.column for own in features.vocabularies)]
    needed += [calendar.moment for calendar in features.calendars]
    if absent := [name for name in needed if name != lags.moment and name not in rows.levels]:
        raise TabfitError(
            f"Give a FILE with the next rows: this model also needs {listing(absent)}."
        )
    cells = {lags.moment: pa.array(list(map(date_text, rows.values[lags.moment])))}
    for name, own in rows.levels.items():
        cells[name] = pa.array(map(predictor.schema.column(name).shown, own.texts()), pa.string())
        if name in features.columns:
            rows.values[name] = np.array([float(key or "nan") for key in own.texts()])
    yield predictor.batch(cells, rows, predictor.history(rows))
