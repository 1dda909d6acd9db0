"""The plots, and one offline page that a colleague can read."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tabfit.evaluation import plots, verdict
from tabfit.evaluation.canvas import pictures
from tabfit.evaluation.diagnostics import Diagnostics, Validation
from tabfit.evaluation.importance import importance
from tabfit.evaluation.outcome import Outcome
from tabfit.evaluation.report_page import render
from tabfit.evaluation.segments import segments, worst_segments
from tabfit.evaluation.words import telling_words
from tabfit.features.dataset import Dataset
from tabfit.networks import BatchedEnsemble
from tabfit.objectives import ranking_metric
from tabfit.predictor.predictor import Predictor
from tabfit.prepared import Prepared
from tabfit.sampling import subsample
from tabfit.splitters import UNUSED
from tabfit.table.summary import summarise

MOST_COLUMNS, MOST_COEFFICIENTS, MOST_PANELS = 100, 40, 4
ROWS_OVER_TIME = 2000


class Report:
    """`predictor` is the model that was scored: one that has not seen the test rows."""

    template = "report.html"

    def __init__(
        self,
        outcome: Outcome,
        predictor: Predictor,
        prepared: Prepared,
        data: Dataset,
        validation: Validation | None = None,
    ) -> None:
        self._outcome, self._predictor = outcome, predictor
        self._prepared, self._data = prepared, data
        self._examine(validation)
        self.pictures = pictures(self._figures())

    def _examine(self, validation: Validation | None) -> None:
        self._found = Diagnostics.of(self._predictor, self._data, self._prepared.table, validation)
        self._metric = ranking_metric(self._outcome.settings)
        self._importance = importance(self._found, self._metric)

    def _figures(self) -> Iterator[tuple[str, Figure | None]]:
        found, features, split = self._found, self._predictor.features, self._prepared.split
        schema, objective = self._predictor.schema, self._predictor.blend.spec.objective
        if datetimes := schema.datetime_names:
            datetime = split.column if split.column in datetimes else datetimes[0]
            yield "columns_over_time", self._over_time(datetime)
        yield "loss", plots.loss_curves(self._outcome)
        yield "coefficients", plots.coefficient_curves(self._outcome)
        if split.column and split.column in datetimes and found.part != "training":
            yield "forecast", plots.forecast(found, split.column)
        if has_one_number := list(self._importance) == features.number_columns[:1]:
            yield "fit", plots.fitted_line(found, features.number_columns[0])
        if objective.is_multiplicative:
            exposure = self._data.exposure[found.index]
            yield "lift", plots.lift(found.predicted, exposure, schema.name_of("exposure"))
        against_actual = plots.predicted_against_actual(found.predicted, schema.target)
        yield "predicted_against_actual", against_actual
        if objective.variance_power is None:  # Those of counts only show their steps.
            yield "residuals", plots.residuals(found.predicted)
        if len(self._importance) > 1:
            yield "importance", plots.importance(self._importance, self._metric.label)
        unplotted = (schema.name_of("exposure"), features.subjects and features.subjects.id_column)
        names = [name for name in self._importance if name not in unplotted]
        if not has_one_number:
            curves = list(
                islice(chain.from_iterable(map(found.dependence, names[:8])), MOST_PANELS)
            )
            yield "dependence", plots.dependence(curves) if curves else None

    def _over_time(self, datetime: str) -> Figure | None:
        schema, used = self._predictor.schema, np.flatnonzero(self._data.fold != UNUSED)
        numbers = set(self._predictor.features.number_columns) - set(schema.date_columns)
        numbers -= {i.name for i in self._predictor.features.inputs if i.scale.is_binary}
        names = [schema.target, *(name for name in self._importance if name in numbers)]
        extremes = used[[self._data.y[used].argmin(), self._data.y[used].argmax()]]
        rows = self._prepared.table.take(np.union1d(subsample(used, ROWS_OVER_TIME), extremes))
        if np.isnan(rows.values[datetime]).all():
            return None
        is_split_by_it = self._prepared.split.column == datetime and self._found.part == "test"
        test_from = self._found.rows.values[datetime].min() if is_split_by_it else None
        return plots.columns_over_time(rows, datetime, names[:MOST_PANELS], test_from)

    def html(self) -> str:
        outcome, blend = self._outcome, self._predictor.blend
        return render(
            self.template,
            outcome=outcome,
            verdict=verdict,
            target=self._predictor.schema.target,
            source=Path(outcome.settings.data.path).name,
            bars=verdict.bars(outcome),
            warnings=self._data.metadata.warnings,
            notes=[*self._prepared.notes, *self._data.features.describe()],
            split=self._prepared.split,
            table=summarise(self._prepared.table),
            most_columns=MOST_COLUMNS,
            rows_over_time=ROWS_OVER_TIME,
            pictures=self.pictures,
            is_main_used=blend.spec.parts["main"].weight > 0,
            networks=[network.summary() for network in self._networks()],
            **self._details(),
        )

    def _networks(self) -> list[BatchedEnsemble]:
        """Those that the predictions come from."""
        blend = self._predictor.blend
        return [blend.networks[name] for name, part in blend.spec.parts.items() if part.weight]

    def _details(self) -> dict[str, Any]:
        """What the template's block of errors shows."""
        found, schema, ranked = self._found, self._predictor.schema, list(self._importance)
        objective = self._predictor.blend.spec.objective
        by_column = segments(found.rows, found.predicted, schema, ranked[:30], self._metric)
        compared = [
            listed for name, listed in by_column.items() if name != schema.name_of("exposure")
        ]
        first, *others = self._networks()
        slopes, intercept = (not others and first.coefficients(objective)) or ({}, 0)
        if objective.is_multiplicative:
            intercept += math.log(objective.factor)
        return {
            "found": found,
            "worst_rows": found.worst_rows(ranked[:4]),
            "segments": worst_segments(by_column),
            "compared": compared[:MOST_PANELS] if objective.is_multiplicative else [],
            "importance": list(self._importance.items())[:12] if len(ranked) > 1 else [],
            "objective": objective,
            "exposure": schema.name_of("exposure"),
            "words": telling_words(found, ranked),
            "slopes": list(slopes.items()),
            "most_slopes": MOST_COEFFICIENTS,
            "intercept": intercept,
        }
