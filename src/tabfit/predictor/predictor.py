"""A trained model."""

import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from tabfit.errors import TabfitError, counted
from tabfit.features.features import Features
from tabfit.features.lags import History
from tabfit.features.profile import Profile
from tabfit.features.scaling import Target
from tabfit.networks.linear import Linear
from tabfit.networks.stack import Stack
from tabfit.predictor.intervals import Intervals
from tabfit.settings.schema import LinearSettings, MlpSettings, ReadingSettings, Record
from tabfit.table.formats import Frame, open_file
from tabfit.table.rows import Rows
from tabfit.table.schema import Column, Schema
from tabfit.table.source import Cells, Source
from tabfit.table.typist import Typist

# Rows go through the network in pieces of about this many floats, which stay in the cache.
PIECE_FLOATS = 1_000_000


class Recipe(Record):
    """Everything about a model but its weights."""

    table_schema: Schema
    features: Features
    profiles: dict[str, Profile]
    model: Annotated[LinearSettings | MlpSettings, Field(discriminator="kind")]
    members: int
    target: Target
    level: float
    intervals: Intervals | None = None
    run_id: str | None = None
    run_name: str | None = None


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

    def __init__(self, recipe: Recipe, network: Stack) -> None:
        self.recipe, self.network = recipe, network.requires_grad_(False)
        self.schema, self.features = recipe.table_schema, recipe.features

    def predict(self, X: Any) -> np.ndarray:
        return self._collect(X, None)[0]

    def predict_interval(self, X: Any, level: float | None = None) -> np.ndarray:
        """Rows × 2: lower and upper bounds that hold the target with probability `level`."""
        if self.recipe.intervals is None:
            raise TabfitError("This model had no validation rows (split.by=none), so no intervals.")
        return self._collect(X, self.level(level))[1:].T

    def predict_frame(self, X: Any) -> pd.DataFrame:
        """`prediction`, with `lower` and `upper` if the model has intervals."""
        values = self._collect(X, self.level(None))
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values.T, columns=self.output_names, index=index)

    def coefficients(self) -> tuple[dict[str, float], float] | None:
        """A linear model's slopes and intercept, in the data's own units."""
        return (
            self.network.coefficients(self.recipe.target)
            if isinstance(self.network, Linear)
            else None
        )

    @property
    def output_names(self) -> list[str]:
        return ["prediction", "lower", "upper"] if self.recipe.intervals else ["prediction"]

    def level(self, wanted: float | None) -> float | None:
        if wanted is not None and not 0 < wanted < 1:
            raise TabfitError(f"The level must lie between 0 and 1, like 0.9, not {wanted:g}.")
        return (wanted or self.recipe.level) if self.recipe.intervals else None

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

    def open(self, path: Path, reading: ReadingSettings) -> Source:
        names = reading.columns or self.schema.headerless_names
        return open_file(path, reading.model_copy(update={"columns": names}), self.input_names)

    def batches(
        self, source: Source, reading: ReadingSettings, scored: bool = False
    ) -> Iterator[Batch]:
        """`scored` also reads the target, where it is given, to compare with."""
        extra = [c for c in self.schema.with_role("target") if scored and c not in self.optional]
        typist = Typist(source, self.schema, reading, self.required, self.optional, extra)
        history = None
        if lags := self.features.lags:
            # A row may draw on any other, so the few columns of history are read first.
            if known := [rows.only(lags.inputs) for _, rows in typist.batches()]:
                history = self.history(Rows.join(known))
        for cells, rows in typist.batches():
            yield self.batch(cells, rows, history)

    def batch(self, cells: Cells, rows: Rows, history: History | None) -> Batch:
        gaps = int(np.isnan(history.values(rows)).any(axis=0).sum()) if history else 0
        return Batch(cells, rows, self.features.transform(rows, history), gaps)

    def history(self, rows: Rows) -> History | None:
        return self.features.lags and History(self.features.lags, rows, stored=True)

    def outputs(self, x: np.ndarray, level: float | None = None) -> np.ndarray:
        """[1, rows] of predictions or, given a level, [3, rows] with the bounds."""
        size = max(16, PIECE_FLOATS // (self.network.members * self.network.row_cost))
        encoded = np.empty((3 if level else 1, len(x)), dtype=np.float32)
        with torch.inference_mode():
            for start in range(0, len(x), size):
                piece = x[start : start + size]
                members = self.network(torch.tensor(piece)[None]).numpy()
                encoded[0, start : start + size] = members.mean(0)
                if level and self.recipe.intervals:
                    encoded[1:, start : start + size] = self.recipe.intervals.bounds(
                        piece, members, level
                    )
        return self.recipe.target.decode(encoded)

    def _collect(self, X: Any, level: float | None) -> np.ndarray:
        reading = ReadingSettings()
        source = self.open(Path(X), reading) if isinstance(X, str | PathLike) else self._frame(X)
        parts = []
        for batch in self.batches(source, reading):
            if batch.without_history:
                warnings.warn(missing_history(batch.without_history), stacklevel=3)
            parts.append(self.outputs(batch.x, level))
        return np.concatenate(parts, axis=1) if parts else np.empty((3 if level else 1, 0))

    def _frame(self, X: Any) -> Source:
        if isinstance(X, pd.Series) or (
            isinstance(X, Mapping) and all(map(pd.api.types.is_scalar, X.values()))
        ):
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
