"""A trained model."""

import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from tabfit.errors import TabfitError, counted
from tabfit.features.history import History, lag_values
from tabfit.networks.linear import Linear
from tabfit.networks.stack import Stack, Weights
from tabfit.predictor.intervals import LOG_LIMIT, spread_inputs
from tabfit.predictor.parallel import in_parallel
from tabfit.predictor.spec import ModelSpec, Part, PartName
from tabfit.reading.formats import Frame, open_file
from tabfit.reading.layout import Expected
from tabfit.reading.parser import ColumnParser
from tabfit.reading.rows import Rows
from tabfit.reading.schema import Column
from tabfit.reading.source import Cells, Source
from tabfit.settings.schema import LinearSettings, MlpSettings, ReadingSettings

# Rows go through the network in pieces of about this many floats, which stay in the cache.
PIECE_FLOATS = 1_600_000
# With fewer, a wide network spends its time on fetching weights.
FEWEST_PIECE_ROWS = 128


class Batch(NamedTuple):
    cells: Cells
    rows: Rows
    x: np.ndarray
    without_history: int


def missing_history(rows: int) -> str:
    return (
        f"History is missing for the lags of {counted(rows, 'row')}, so typical values stand in. "
        "Add the rows before them, with their values, to the input."
    )


class Predictor:
    """Predicts from a DataFrame of raw rows, a list of dicts, or the path of a table."""

    def __init__(self, recipe: ModelSpec, networks: Mapping[PartName, Stack]) -> None:
        self.spec, self.schema, self.features = recipe, recipe.table_schema, recipe.features
        self.networks: dict[PartName, Stack] = {}
        self._combined: dict[PartName, Weights] = {}
        for name, network in networks.items():
            self.add(name, recipe.parts[name].model, network)
        self.network = self.networks["main"]

    def add(self, name: PartName, model: LinearSettings | MlpSettings, network: Stack) -> None:
        self.spec.parts[name] = Part(model=model, members=network.members)
        self.networks[name] = network.requires_grad_(False)
        self._combined[name] = network.combine(network.named_weights())

    def predict(self, X: Any) -> np.ndarray:
        return self._collect(X, None)[0]

    def predict_interval(self, X: Any, level: float | None = None) -> np.ndarray:
        """Rows × 2: lower and upper bounds that hold the target with probability `level`."""
        if self.spec.intervals is None:
            raise TabfitError("This model had no validation rows (split.by=none), so no intervals.")
        return self._collect(X, self.level(level))[1:].T

    def predict_frame(self, X: Any) -> pd.DataFrame:
        """`prediction`, with `lower` and `upper` if the model has intervals."""
        values = self._collect(X, self.level(None))
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values.T, columns=self.output_names, index=index)

    def coefficients(self) -> tuple[dict[str, float], float] | None:
        """A linear model's slopes and intercept, in the data's own units."""
        if not isinstance(self.network, Linear):
            return None
        return self.network.coefficients(self.spec.target)

    @property
    def output_names(self) -> list[str]:
        return ["prediction", "lower", "upper"] if self.spec.intervals else ["prediction"]

    def level(self, wanted: float | None) -> float | None:
        if wanted is not None and not 0 < wanted < 1:
            raise TabfitError(f"The level must lie between 0 and 1, like 0.9, not {wanted:g}.")
        return (wanted or self.spec.level) if self.spec.intervals else None

    @cached_property
    def required(self) -> list[Column]:
        """The columns that an input must have."""
        features = self.features
        names = {*features.columns, *(own.column for own in features.vocabularies)}
        moments = {calendar.moment for calendar in features.calendars}
        if features.lags:
            names.update(features.lags.groups)
            moments.add(features.lags.moment)
        names.update(
            name for m in self.schema.moments if m.name in moments for name in m.parts.values()
        )
        return [column for column in self.schema.columns if column.name in names]

    @cached_property
    def optional(self) -> list[Column]:
        """The columns from which newer history is taken, if an input has them."""
        lagged = self.features.lags.columns if self.features.lags else []
        return [c for c in self.schema.columns if c.name in lagged and c not in self.required]

    @property
    def input_names(self) -> list[str]:
        return [column.name for column in self.required]

    @cached_property
    def expected(self) -> Expected:
        known = {own.column: set(own.keys) for own in self.features.vocabularies}
        return {name: known.get(name, ()) for name in self.input_names}

    def open(self, path: Path, reading: ReadingSettings) -> Source:
        names = reading.columns or self.schema.headerless_names
        return open_file(path, reading.model_copy(update={"columns": names}), self.expected)

    def batches(
        self, source: Source, reading: ReadingSettings, scored: bool = False
    ) -> Iterator[Batch]:
        """`scored` also reads the target, where it is given, to compare with."""
        extra = [c for c in self.schema.with_role("target") if scored and c not in self.optional]
        parser = ColumnParser(source, self.schema, reading, self.required, self.optional, extra)
        history = None
        # A row may draw on any other, so the few columns of history are read first.
        lags = self.features.lags
        if lags and (known := [rows.only(lags.inputs) for _, rows in parser.batches()]):
            history = self.history(Rows.join(known))
        for cells, rows in parser.batches():
            yield self.batch(cells, rows, history)

    def batch(self, cells: Cells, rows: Rows, history: History | None) -> Batch:
        lagged = lag_values(history, rows)
        gaps = int(np.isnan(lagged).any(axis=0).sum())
        return Batch(cells, rows, self.features.transform(rows, lagged), gaps)

    def history(self, rows: Rows) -> History | None:
        return History(self.features.lags, rows, stored=True) if self.features.lags else None

    def outputs(self, x: np.ndarray, level: float | None = None) -> np.ndarray:
        """[1, rows] of predictions or, given a level, [3, rows] with the bounds."""
        recipe, values = self.spec, self.encoded(x)[None]
        if level and recipe.intervals:
            sizes: np.ndarray | float = 1.0
            if "spread" in self.networks:
                inputs = spread_inputs(recipe.intervals, self.features, x, values[0])
                logs = self._mean("spread", inputs).clip(-LOG_LIMIT, LOG_LIMIT)
                sizes = np.exp(recipe.intervals.trust * logs)
            values = np.concatenate([values, values + recipe.intervals.multiples(level) * sizes])
        return recipe.floored(recipe.target.decode(values))

    def encoded(self, x: np.ndarray) -> np.ndarray:
        """Predictions on the network's scale."""
        recipe, main = self.spec, self._mean("main", x)
        if recipe.is_bounded:
            main = main.clip(*recipe.target_range)
        if "linear" in self.networks:
            main = recipe.blended(main, recipe.within_reach(self._mean("linear", x)))
        return main

    @torch.inference_mode()
    def _mean(self, name: PartName, x: np.ndarray) -> np.ndarray:
        network, combined = self.networks[name], self._combined[name]
        size = max(FEWEST_PIECE_ROWS, PIECE_FLOATS // (network.members * network.row_cost))
        means = np.empty(len(x), dtype=np.float32)
        for start in range(0, len(x), size):
            piece = torch.from_numpy(x[start : start + size].copy())
            means[start : start + size] = network.predict(combined, piece).mean(0).numpy()
        return means

    def _collect(self, X: Any, level: float | None) -> np.ndarray:
        reading = ReadingSettings()
        source = self.open(Path(X), reading) if isinstance(X, str | PathLike) else self._frame(X)

        def answer(batch: Batch) -> tuple[np.ndarray, int]:
            return self.outputs(batch.x, level), batch.without_history

        answers = list(in_parallel(answer, self.batches(source, reading)))
        parts = [outputs for outputs, _ in answers]
        if without_history := sum(count for _, count in answers):
            warnings.warn(missing_history(without_history), stacklevel=3)
        for note in source.notes.values():
            warnings.warn(note, stacklevel=3)
        return np.concatenate(parts, axis=1) if parts else np.empty((3 if level else 1, 0))

    def _frame(self, X: Any) -> Source:
        is_one_dict = isinstance(X, Mapping) and all(map(pd.api.types.is_scalar, X.values()))
        if is_one_dict or isinstance(X, pd.Series):
            X = [dict(X)]
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
        if isinstance(frame.columns, pd.RangeIndex) and not isinstance(X, pd.DataFrame):
            names = [c.name for c in self.schema.columns if c.role not in ("target", "weight")]
            if len(names) != frame.shape[1]:
                raise TabfitError(
                    f"X has {frame.shape[1]} features, but the model expects {len(names)}."
                )
            frame.columns = pd.Index(names)
        return Frame(frame)
