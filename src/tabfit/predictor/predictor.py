"""A trained model."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from tabfit.arrays import RowIndex, where_rows
from tabfit.errors import TabfitError, listing, warn
from tabfit.features.pipeline import Features, Matrix
from tabfit.features.scaling import Profile
from tabfit.networks import BatchedEnsemble
from tabfit.predictor.blend import Blend
from tabfit.predictor.input_checks import Findings, InputChecks, tolerated_ranges
from tabfit.predictor.parallel import in_parallel
from tabfit.predictor.reference import Reference
from tabfit.reading.folders import open_table
from tabfit.reading.frames import as_source
from tabfit.reading.layout import Expected
from tabfit.reading.parser import ColumnParser
from tabfit.reading.rows import Rows
from tabfit.reading.schema import Column, Schema
from tabfit.reading.source import Cells, Source
from tabfit.records import FrozenRecord
from tabfit.settings.schema import ReadingSettings

EXAMPLE_DATE = {"date": "2031-07-03", "year": 2031, "month": 7, "day": 3, "hour": 12, "minute": 0}
# A level with this share of the rows is a kind of thing, not somebody's name.
COMMON_LEVEL = 0.1
PLAIN_READING = ReadingSettings()


class ModelSpec(FrozenRecord):
    """How a model turns raw rows into features, and where it comes from."""

    table_schema: Schema
    features: Features
    profiles: dict[str, Profile]
    level: float
    reference: Reference | None = None
    run_id: str | None = None
    run_name: str | None = None

    @property
    def label(self) -> str:
        """For messages."""
        return f"{self.run_name} (run {self.run_id})" if self.run_id else "a model without a run"


class Batch(NamedTuple):
    cells: Cells
    rows: Rows
    matrix: Matrix


@dataclass(frozen=True, eq=False)
class Predictor:
    """Predicts from a DataFrame of raw rows, a list of dicts, or the path of a table."""

    scorer: ClassVar[str | None] = None
    """For a model that does not predict row by row, what scores it."""
    report: ClassVar[str] = "tabfit.evaluation.report.Report"
    can_explain: ClassVar[bool] = True

    spec: ModelSpec
    blend: Blend
    new_subjects: Blend | None = None
    """Takes the rows of subjects that `blend` does not know, where rows repeat subjects."""

    def predict(self, X: Any) -> np.ndarray:
        return self._collect(X, None)[0]

    def predict_interval(self, X: Any, level: float | None = None) -> np.ndarray:
        """Rows × 2: lower and upper bounds that hold the target with probability `level`."""
        if self.blend.spec.intervals is None:
            raise TabfitError("This model had no validation rows (split.by=none), so no intervals.")
        return self._collect(X, self.level(level))[1:].T

    def predict_frame(self, X: Any) -> pd.DataFrame:
        """`prediction`, with `lower` and `upper` if the model has intervals."""
        values = self._collect(X, self.level(None))
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values.T, columns=self.output_names, index=index)

    def coefficients(self) -> tuple[dict[str, float], float] | None:
        """A linear model's slopes and intercept, in the data's own units."""
        return self.network.coefficients(self.blend.spec.objective)

    def with_run(self, run_id: str, run_name: str) -> Self:
        return replace(self, spec=self.spec.replace(run_id=run_id, run_name=run_name))

    def with_reference(self, reference: Reference | None) -> Self:
        return replace(self, spec=self.spec.replace(reference=reference))

    @property
    def schema(self) -> Schema:
        return self.spec.table_schema

    @property
    def features(self) -> Features:
        return self.spec.features

    @property
    def network(self) -> BatchedEnsemble:
        """That of the model which was asked for."""
        return next(iter(self.blend.networks.values()))

    @property
    def requirements(self) -> list[str]:
        """The packages that it needs beyond those that every model does."""
        return sorted({name for step in self.features.steps for name in step.requirements})

    @property
    def output_names(self) -> list[str]:
        return ["prediction", "lower", "upper"] if self.blend.spec.intervals else ["prediction"]

    def level(self, wanted: float | None) -> float | None:
        if wanted is not None and not 0 < wanted < 1:
            raise TabfitError(f"The level must lie between 0 and 1, like 0.9, not {wanted:g}.")
        return (wanted or self.spec.level) if self.blend.spec.intervals else None

    @cached_property
    def required(self) -> list[Column]:
        """The columns that an input must have."""
        names = set(self.features.required_columns)
        names.update(
            n for spec in self.schema.datetimes if spec.name in names for n in spec.parts.values()
        )
        return [column for column in self.schema.columns if column.name in names]

    @cached_property
    def optional(self) -> list[Column]:
        """The columns from which newer history is taken, if an input has them."""
        names = self.features.history_columns
        return [c for c in self.schema.columns if c.name in names and c not in self.required]

    @property
    def input_names(self) -> list[str]:
        return [column.name for column in self.required]

    @cached_property
    def expected(self) -> Expected:
        known = {v.column: set(v.keys) for v in self.features.vocabularies}
        return {name: known.get(name, ()) for name in self.input_names}

    def example_row(self) -> dict[str, object]:
        """Typical values, rounded, which together are nobody's row and name nobody."""
        values: dict[str, object] = {
            name: float(f"{np.mean(profile.edges):.2g}")
            for name, profile in self.spec.profiles.items()
        }
        for spec in self.schema.datetimes:
            values |= {name: EXAMPLE_DATE[part] for part, name in spec.parts.items()}
        for vocabulary in self.features.vocabularies:
            if vocabulary.shares[0] > max(COMMON_LEVEL, min(vocabulary.shares)):
                values[vocabulary.column] = self.schema.column(vocabulary.column).shown(
                    vocabulary.keys[0]
                )
        return {
            c.name: values.get(c.name, "example" if c.kind == "category" else 1)
            for c in self.required
        }

    def open(self, path: Path, reading: ReadingSettings) -> Source:
        names = reading.columns or self.schema.headerless_names
        return open_table(path, reading.model_copy(update={"columns": names}), self.expected)

    def pending_batches(
        self, source: Source, reading: ReadingSettings, scored: bool = False
    ) -> Iterator[Callable[[], Batch]]:
        """For each batch, the work of making its features, for `in_parallel` to hand to a thread.

        `scored` also reads the target and the weights, where given, to compare with.
        """
        truth = self.schema.with_role("target", "weight") if scored else []
        extra = [column for column in truth if column not in self.optional]
        parser = ColumnParser(source, self.schema, reading, self.required, self.optional, extra)
        transform: Callable[[Rows], Matrix] = self.features.transform
        names = self._history_columns
        # A row may draw on any other, so the few columns of history are read first.
        if names and (history := [rows.only(names) for _, rows in parser.batches()]):
            transform = self.transformer(Rows.join(history))

        def make(parse: Callable[[], tuple[Cells, Rows]]) -> Batch:
            cells, rows = parse()
            return Batch(cells, rows, transform(rows))

        return (partial(make, parse) for parse in parser.pending_batches())

    @cached_property
    def _history_columns(self) -> list[str]:
        return self.features.history_columns

    def transformer(self, history: Rows, origin: float | None = None) -> Callable[[Rows], Matrix]:
        """For the batches of one input, whose columns of history are given.

        A model that forecasts known rows in turns starts from `origin`, a time, if one is given.
        """
        return self.features.with_history(history).transform

    def future_rows(self) -> Rows:
        """The dates and series that follow the stored history."""
        rows = next(filter(None, (step.future_rows() for step in self.features.steps)), None)
        if rows is None:
            raise TabfitError(
                "Give a FILE to predict. Only model=forecast, or a model with lags, forecasts "
                "without one."
            )
        given = {*rows.values, *rows.levels}
        if absent := [name for name in self.features.required_columns if name not in given]:
            raise TabfitError(
                f"Give a FILE with the next rows: this model also needs {listing(absent)}."
            )
        return rows

    def input_checks(self) -> InputChecks:
        return InputChecks(self.features, self.spec.profiles, self._ranges)

    @cached_property
    def _ranges(self) -> np.ndarray:
        return tolerated_ranges(self.spec.profiles)

    def outputs(
        self, x: np.ndarray, level: float | None = None, gaps: Mapping[str, np.ndarray] = {}
    ) -> np.ndarray:
        """[1, rows] of predictions or, given a level, [3, rows] with the bounds."""
        if not self.new_subjects:
            return self.blend.outputs(x, level, gaps)

        def by(blend: Blend) -> Callable[[RowIndex], np.ndarray]:
            return lambda rows: blend.outputs(x[rows], level, {o: g[rows] for o, g in gaps.items()})

        is_new = self.features.are_new_subjects(x)
        return where_rows(is_new, by(self.new_subjects), where_rows(~is_new, by(self.blend)))

    def answer(
        self, source: Source, reading: ReadingSettings, level: float | None
    ) -> tuple[np.ndarray, list[str]]:
        """The `outputs` for a whole source, and the warnings about it."""
        checks, parts = self.input_checks(), [np.empty((3 if level else 1, 0))]

        def compute(make: Callable[[], Batch]) -> tuple[Findings, np.ndarray]:
            _, rows, matrix = make()
            return checks.examine(rows, matrix), self.outputs(matrix.x, level, matrix.gaps)

        for findings, outputs in in_parallel(compute, self.pending_batches(source, reading)):
            checks.add(findings)
            parts.append(outputs)
        return np.concatenate(parts, axis=1), [*source.notes.values(), *checks.warnings()]

    def _collect(self, X: Any, level: float | None) -> np.ndarray:
        if isinstance(X, str | PathLike):
            source = self.open(Path(X), PLAIN_READING)
        else:
            source = as_source(X, self._array_names)
        outputs, warnings = self.answer(source, PLAIN_READING, level)
        for warning in warnings:
            warn(warning)
        return outputs

    def _array_names(self, count: int) -> list[str]:
        names = [c.name for c in self.schema.columns if c.role not in ("target", "weight")]
        if len(names) != count:
            raise TabfitError(
                f"X has {count} features, but Regressor is expecting {len(names)} features as "
                "input."
            )
        return names
