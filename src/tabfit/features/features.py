"""The fitted recipe that turns typed rows into one float32 matrix.

Its columns are [scaled numbers | signals and missing flags | category codes]. Codes become
one-hot columns only inside the network, which keeps the stored arrays small.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from tabfit.features.calendar import Calendar
from tabfit.features.lags import Lags
from tabfit.features.scaling import Scale
from tabfit.features.vocabulary import Vocabulary
from tabfit.reading.rows import Rows
from tabfit.records import Record

# Scaled values stop here, so that no input can overflow a network.
FARTHEST = 1e15
# Rows are scaled in pieces of about this many values, which stay in the cache.
PIECE_VALUES = 100_000


class Input(Record):
    name: str
    origin: str
    """The column or date that it comes from; explanations are given by origin."""
    source: int
    """Its place among the recipe's raw values."""
    kind: Literal["number", "signal", "flag"]
    scale: Scale


class Raw(NamedTuple):
    name: str
    origin: str
    values: np.ndarray
    is_signal: bool = False


class Features(Record):
    columns: list[str]
    calendars: list[Calendar]
    lags: Lags | None
    inputs: list[Input] = []
    vocabularies: list[Vocabulary] = []
    standardise_one_hot: bool = False

    @property
    def origins(self) -> list[str]:
        """For each column of the matrix."""
        return [own.origin for own in self.inputs] + [own.column for own in self.vocabularies]

    @property
    def number_count(self) -> int:
        return sum(own.kind == "number" for own in self.inputs)

    @cached_property
    def trends(self) -> list[int]:
        """The columns of the matrix that count elapsed time."""
        names = {f"{calendar.moment}: days" for calendar in self.calendars}
        return [at for at, own in enumerate(self.inputs) if own.name in names]

    def raw_values(self, rows: Rows, lagged: Sequence[np.ndarray]) -> Iterator[Raw]:
        """`lagged` has the values of each lag for these rows."""
        for name in self.columns:
            yield Raw(name, name, rows.values[name])
        for lag, values in zip(self.lags.lags if self.lags else (), lagged, strict=True):
            yield Raw(lag.name, f"{lag.column} (earlier)", values)
        for calendar in self.calendars:
            moment, seconds = calendar.moment, rows.values[calendar.moment]
            for part, values in calendar.parts(seconds).items():
                yield Raw(f"{moment}: {part}", moment, values)
            for part, values in calendar.signals(seconds).items():
                yield Raw(f"{moment}: {part}", moment, values, is_signal=True)

    def transform(self, rows: Rows, lagged: Sequence[np.ndarray] = ()) -> np.ndarray:
        raw = [own.values for own in self.raw_values(rows, lagged)]
        x = np.empty((len(rows), len(self.inputs) + len(self.vocabularies)), dtype=np.float32)
        sources = [raw[own.source] for own in self.inputs]
        size = max(100, PIECE_VALUES // x.shape[1])
        for start in range(0, len(rows) if sources else 0, size):
            piece = np.array([values[start : start + size] for values in sources])
            self._scale(piece, x[start : start + size, : len(sources)].T)
        for at, vocabulary in enumerate(self.vocabularies, start=len(sources)):
            x[:, at] = vocabulary.encode(rows.levels[vocabulary.column])
        return x

    def typical_inputs(self) -> np.ndarray:
        """The scaled inputs of a row with every value at its median."""
        x = np.empty((len(self.inputs), 1), dtype=np.float32)
        if self.inputs:
            self._scale(self._constants[0].copy(), x)
        return x[:, 0]

    def _scale(self, values: np.ndarray, out: np.ndarray) -> None:
        """`values` is [inputs, rows], and is overwritten."""
        median, reach, center, spread, is_flag = self._constants
        missing = ~(np.abs(values - median) <= reach)
        np.copyto(values, median, where=missing)
        np.copyto(values, missing, where=is_flag > 0)
        for at, own in enumerate(self.inputs):
            if own.scale.knots and own.scale.scores:
                values[at] = np.interp(values[at], own.scale.knots, own.scale.scores)
        values -= center
        values /= spread
        np.clip(values, -FARTHEST, FARTHEST, out=out, casting="same_kind")

    @cached_property
    def _constants(self) -> np.ndarray:
        scales = ((own.scale, own.kind == "flag") for own in self.inputs)
        rows = [(s.median, s.reach, s.center, s.spread, is_flag) for s, is_flag in scales]
        return np.array(rows, dtype=np.float64).T[:, :, None]
