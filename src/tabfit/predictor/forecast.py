"""Forecasting without an input file."""

import numpy as np
import pyarrow as pa

from tabfit.predictor.predictor import Batch, Predictor
from tabfit.reading.dates import date_text


def next_steps(predictor: Predictor) -> Batch:
    """The rows that follow a model's stored history."""
    rows = predictor.future_rows()
    cells = {name: pa.array(list(map(date_text, times))) for name, times in rows.values.items()}
    for name, levels in rows.levels.items():
        cells[name] = pa.array(
            map(predictor.schema.column(name).shown, levels.texts()), pa.string()
        )
        if predictor.schema.column(name).kind == "number":
            rows.values[name] = np.array([float(key or "nan") for key in levels.texts()])
    return Batch(cells, rows, predictor.transformer(rows)(rows))
