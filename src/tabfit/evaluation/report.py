"""The plots, and one offline page that a colleague can read."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from tabfit.evaluation import plots, verdict
from tabfit.evaluation.canvas import Picture, style
from tabfit.evaluation.diagnostics import Diagnostics
from tabfit.evaluation.importance import importance
from tabfit.evaluation.outcome import Outcome
from tabfit.features.dataset import Dataset
from tabfit.predictor.predictor import Predictor
from tabfit.prepared import Prepared
from tabfit.sampling import subsample
from tabfit.splitters import UNUSED
from tabfit.table.summary import cell_text, summarise

MOST_COLUMNS, MOST_COEFFICIENTS, MOST_OVER_TIME = 100, 40, 6


class Report:
    """`predictor` is the model that was scored: one that has not seen the test rows."""

    template = "report.html"

    def __init__(
        self, outcome: Outcome, predictor: Predictor, prepared: Prepared, data: Dataset
    ) -> None:
        self._outcome, self._predictor = outcome, predictor
        self._prepared, self._data = prepared, data
        self._found = Diagnostics.of(predictor, data, prepared.table)
        self._importance = importance(self._found)
        with style():
            self.pictures = {name: Picture.of(figure) for name, figure in self._figures() if figure}

    def _figures(self) -> Iterator[tuple[str, Figure | None]]:
        found, features, split = self._found, self._predictor.features, self._prepared.split
        datetimes = [spec.name for spec in self._predictor.schema.datetimes]
        if datetimes:
            datetime = split.column if split.column in datetimes else datetimes[0]
            yield "columns_over_time", self._over_time(datetime)
        yield "loss", plots.loss_curves(self._outcome)
        yield "coefficients", plots.coefficient_curves(self._outcome)
        if split.column and split.column in datetimes and split.test_rows:
            yield "forecast", plots.forecast(found, split.column)
        if list(self._importance) == features.number_columns[:1]:
            yield "fit", plots.fitted_line(found, features.number_columns[0])
        yield "predicted_against_actual", plots.predicted_against_actual(found)
        yield "residuals", plots.residuals(found)
        if len(self._importance) > 1:
            yield "importance", plots.importance(self._importance)
            curves = list(filter(None, map(found.dependence, list(self._importance)[:6])))
            yield "dependence", plots.dependence(curves[:4]) if curves else None

    def _over_time(self, datetime: str) -> Figure:
        schema, table = self._predictor.schema, self._prepared.table
        numbers = set(self._predictor.features.number_columns) - set(schema.date_columns)
        names = [schema.target, *(name for name in self._importance if name in numbers)]
        rows = table.take(subsample(np.flatnonzero(self._data.fold != UNUSED), plots.MOST_POINTS))
        is_split_by_it = self._prepared.split.column == datetime and self._found.part == "test"
        test_from = self._found.rows.values[datetime].min() if is_split_by_it else None
        return plots.columns_over_time(rows, datetime, names[:MOST_OVER_TIME], test_from)

    def html(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["cell"] = lambda value: cell_text(value)[:80]
        outcome = self._outcome
        return environment.get_template(self.template).render(
            outcome=outcome,
            verdict=verdict,
            target=self._predictor.schema.target,
            bars=verdict.bars(outcome),
            warnings=self._data.metadata.warnings,
            notes=[*self._prepared.notes, *self._data.features.describe()],
            split=self._prepared.split,
            table=summarise(self._prepared.table),
            most_columns=MOST_COLUMNS,
            images={name: _data_uri(picture) for name, picture in self.pictures.items()},
            network=self._predictor.network.summary(),
            **self._details(),
        )

    def _details(self) -> dict[str, Any]:
        """What the template's block of errors shows."""
        ranked = list(self._importance)
        slopes, intercept = self._predictor.coefficients() or ({}, None)
        return {
            "part": self._found.part,
            "examined": len(self._found.y),
            "worst_rows": self._found.worst_rows(ranked[:5]),
            "segments": self._found.worst_segments(ranked[:30]),
            "slopes": list(slopes.items()),
            "most_slopes": MOST_COEFFICIENTS,
            "intercept": intercept,
        }


def _data_uri(picture: Picture) -> str:
    kind, content = ("svg+xml", picture.svg) if picture.svg else ("png", picture.png)
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
