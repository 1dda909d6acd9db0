"""A predictor's way from raw columns to predictions and bounds, as an ONNX model."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa

import tabfit
from tabfit.errors import TabfitError, listing
from tabfit.onnx_export.categories import trace_levels
from tabfit.predictor.predictor import Predictor
from tabfit.reading import dates
from tabfit.reading.frames import Frame
from tabfit.reading.parser import ColumnParser
from tabfit.reading.rows import Levels
from tabfit.reading.schema import Column, Schema
from tabfit.reading.text import MISSING_CATEGORIES, unused_name
from tabfit.settings.schema import ReadingSettings
from tabfit.tracing.graph import ROWS, Graph
from tabfit.tracing.traced import Traced, UntraceableError

REFUSAL = "This model cannot be exported to ONNX"


def to_onnx(predictor: Predictor, level: float | None = None) -> onnx.ModelProto:
    features, level, graph = predictor.features, predictor.level(level), Graph()
    for step in features.steps:
        if obstacle := step.export_obstacle:
            raise TabfitError(f"{REFUSAL}: {obstacle}, or use `tabfit serve`.")
    cells = {column.name: _input(graph, column, predictor) for column in predictor.required}
    # A calendar of holidays warns of years that it does not cover.
    with warnings.catch_warnings(action="ignore"):
        rows = _Parser(predictor).parse(cells)
        for step in features.steps:  # Only to name the columns; the graph keeps each node once.
            with _naming(f"the features of {listing(step.origins)} need"):
                list(step.values(rows))
        x, gaps = features.transform(rows)
    with _naming("its network needs"):
        outputs: Any = predictor.outputs(x, level, gaps)
    if graph.refusals:
        outputs = np.where(reduce(np.logical_or, graph.refusals), np.nan, outputs)

    values = (output.apply("Slice", [0], [-1]) for output in outputs.astype(np.float64))
    model = onnx.load_from_string(
        graph.model(dict(zip(predictor.output_names, values, strict=True)))
    )
    model.producer_name, model.producer_version = "tabfit", tabfit.__version__
    spec = predictor.spec
    about = {"run_id": spec.run_id, "run_name": spec.run_name, "target": predictor.schema.target}
    about |= {"level": level and str(level)}  # type: ignore[dict-item]
    onnx.helper.set_model_props(model, {key: value for key, value in about.items() if value})
    return model


class _Parser(ColumnParser):
    """For traced cells, which are typed already."""

    def __init__(self, predictor: Predictor) -> None:
        source = Frame(pd.DataFrame(columns=predictor.input_names))
        super().__init__(source, predictor.schema, ReadingSettings(), predictor.required)
        self._steps = predictor.features.steps
        self._blanks = [*MISSING_CATEGORIES, "NaN", *predictor.schema.missing]

    def _categories(self, column: Column, cells: Any) -> Levels:
        parse = super()._categories
        keys = [key for step in self._steps for key in step.known_levels(column.name)]
        return trace_levels(
            cells,
            [*keys, *map(column.shown, keys), *self._blanks],
            column.keeps_case,
            lambda texts: parse(column, pa.array(texts, pa.string())),
        )

    def _dates(self, column: Column, name: str, batch: Any) -> np.ndarray:
        seconds = dates.plausible(batch[name])
        return np.floor(seconds) if self._is_version_1 else seconds

    def _numbers(self, column: Column, name: str, batch: Any) -> np.ndarray:
        return self._cleared(batch[name])


def _input(graph: Graph, column: Column, predictor: Predictor) -> Traced:
    """With a blank row at its end, as several operators refuse empty tensors."""
    blank = np.array([""], object) if column.has_levels else np.array([np.nan])
    # As in `tabfit predict`, a column that is named like an output gets a suffix.
    others = [name for name in predictor.input_names if name != column.name]
    name = unused_name(column.name, [*predictor.output_names, *others], "_input")
    given = graph.input(name, blank.dtype, _unit(column, predictor.schema))
    cells = Traced(graph, given, (ROWS,), blank.dtype).apply("Concat", blank, axis=0)
    graph.rows = graph.rows or cells.apply("Shape").name
    return cells


def _unit(column: Column, schema: Schema) -> str:
    if column.has_levels:
        return "category"
    if column.kind == "date":
        return f"seconds since 1970 on the {column.zone or 'local'} clock"
    if column.form != "plain":
        return "month, 1 to 12" if column.form == "month name" else "hours"
    if column.unit == "%":
        return f"number, with 12% as {12 if schema.version == 1 else 0.12}"
    return "number"


@contextmanager
def _naming(subject: str) -> Iterator[None]:
    try:
        yield
    except UntraceableError as error:
        raise TabfitError(f"{REFUSAL}: {subject} {error}. Use `tabfit serve`.") from None
