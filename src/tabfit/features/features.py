"""The fitted recipe that turns typed rows into one float32 matrix.

Its columns are [scaled numbers | signals and missing flags | category codes]. Codes become
one-hot columns only inside the network, which keeps the stored arrays small.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from tabfit.errors import TabfitError
from tabfit.features.calendar import Calendar
from tabfit.features.lags import History, Lags
from tabfit.features.scaling import Scale, fit_scale
from tabfit.features.vocabulary import Vocabulary
from tabfit.settings.schema import FeatureSettings, Record
from tabfit.table.rows import Rows
from tabfit.table.schema import Schema

MAX_WIDTH = 12_000
# Scaled values stop here, so that no input can overflow a network.
FARTHEST = 1e15
TREND_DAMPING, CYCLE_DAMPING = 10, 3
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

    def raw_values(self, rows: Rows, history: History | None) -> Iterator[Raw]:
        for name in self.columns:
            yield Raw(name, name, rows.values[name])
        if self.lags and history:
            for lag, values in zip(self.lags.lags, history.values(rows), strict=True):
                yield Raw(lag.name, f"{lag.column} (earlier)", values)
        for calendar in self.calendars:
            moment, seconds = calendar.moment, rows.values[calendar.moment]
            for part, values in calendar.parts(seconds).items():
                yield Raw(f"{moment}: {part}", moment, values)
            for part, values in calendar.signals(seconds).items():
                yield Raw(f"{moment}: {part}", moment, values, is_signal=True)

    def transform(self, rows: Rows, history: History | None = None) -> np.ndarray:
        raw = [own.values for own in self.raw_values(rows, history)]
        x = np.empty((len(rows), len(self.inputs) + len(self.vocabularies)), dtype=np.float32)
        sources, size = (
            [raw[own.source] for own in self.inputs],
            max(100, PIECE_VALUES // x.shape[1]),
        )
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
        rows = [
            (
                own.scale.median,
                own.scale.reach,
                own.scale.center,
                own.scale.spread,
                own.kind == "flag",
            )
            for own in self.inputs
        ]
        return np.array(rows, dtype=np.float64).T[:, :, None]


def fit_features(
    rows: Rows,
    schema: Schema,
    settings: FeatureSettings,
    lags: Lags | None,
    history: History | None,
    is_forecast: bool,
) -> Features:
    """`rows` are training rows only. Whatever does not vary among them is left out."""
    used = {column.name: column.kind for column in schema.with_role("feature")}
    moments = [moment for moment in schema.moments if used.keys() >= {*moment.parts.values()}]
    if settings.calendar:
        parts = {name for moment in moments for name in moment.parts.values()}
        used = {name: kind for name, kind in used.items() if name not in parts}
    else:
        moments = [moment for moment in moments if "date" in moment.parts]

    features = Features(
        columns=[
            name for name, kind in used.items() if kind == "number" and _varies(rows.values[name])
        ],
        calendars=[
            Calendar.fit(moment.name, rows.values[moment.name], settings, is_forecast)
            for moment in moments
        ],
        lags=lags,
        standardise_one_hot=settings.scaling == "standard",
    )
    inputs = [
        own
        for source, raw in enumerate(features.raw_values(rows, history))
        for own in _fit_inputs(raw, source, settings)
    ]
    features.inputs = sorted(inputs, key=lambda own: own.kind != "number")
    if is_forecast and settings.scaling != "none":
        _damp_calendar(features)
    categories = (name for name, kind in used.items() if kind == "category")
    vocabularies = (
        Vocabulary.fit(schema.column(name), rows.levels[name], settings.one_hot_levels)
        for name in categories
    )
    features.vocabularies = list(filter(None, vocabularies))

    width = len(inputs) + sum(len(own.shares) + 1 for own in features.vocabularies)
    if not width:
        raise TabfitError(
            "No column is left to learn from: all are constant or left out. `tabfit inspect` "
            "gives the reasons, and data.roles overrides them."
        )
    if width > MAX_WIDTH:
        raise TabfitError(
            f"The table gives {width:,} features; tabfit's limit is {MAX_WIDTH:,}. "
            "Lower features.one_hot_levels, or use data.drop."
        )
    return features


def _damp_calendar(features: Features) -> None:
    """A smaller scale is a stronger penalty: forecasts follow only what the data insists on."""
    moments = {calendar.moment for calendar in features.calendars}
    for at, own in enumerate(features.inputs):
        if at in features.trends:
            own.scale.spread *= TREND_DAMPING
        elif own.origin in moments and not own.name.startswith(
            (f"{own.origin}: season", f"{own.origin}: holiday")
        ):
            own.scale.spread *= CYCLE_DAMPING


def _varies(values: np.ndarray) -> bool:
    known = values[~np.isnan(values)]
    return len(known) > 0 and (len(known) < len(values) or known.min() < known.max())


def _fit_inputs(raw: Raw, source: int, settings: FeatureSettings) -> Iterator[Input]:
    def fitted(name: str, kind: Literal["number", "signal", "flag"], scale: Scale) -> Input:
        return Input(name=name, origin=raw.origin, source=source, kind=kind, scale=scale)

    scale = fit_scale(raw.values, settings.scaling)
    if scale and not raw.is_signal:
        yield fitted(raw.name, "number", scale)
    elif scale and np.nanstd(raw.values) > 1e-3:
        yield fitted(raw.name, "signal", Scale(median=float(np.nanmean(raw.values)), reach=2))
    missing = np.isnan(raw.values)
    if settings.missing_flags and not raw.is_signal and missing.any() and not missing.all():
        bounds = (
            Scale(median=scale.median, reach=scale.reach) if scale else Scale(median=0, reach=1e300)
        )
        yield fitted(f"{raw.name} is missing", "flag", bounds)
