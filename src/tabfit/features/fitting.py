"""Fitting the features to training rows."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from tabfit.errors import TabfitError
from tabfit.features.calendar import Calendar
from tabfit.features.features import Features, Input, Raw
from tabfit.features.lags import Lags
from tabfit.features.scaling import Scale, fit_scale
from tabfit.features.vocabulary import Vocabulary
from tabfit.reading.rows import Rows
from tabfit.reading.schema import Schema
from tabfit.settings.schema import FeatureSettings

MAX_WIDTH = 12_000
TREND_DAMPING, CYCLE_DAMPING = 10, 3


def fit_features(
    rows: Rows,
    schema: Schema,
    settings: FeatureSettings,
    lags: Lags | None,
    lagged: Sequence[np.ndarray],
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

    numbers = (name for name, kind in used.items() if kind == "number")
    features = Features(
        columns=[name for name in numbers if _varies(rows.values[name])],
        calendars=[
            Calendar.fit(moment.name, rows.values[moment.name], settings, is_forecast)
            for moment in moments
        ],
        lags=lags,
        standardise_one_hot=settings.scaling == "standard",
    )
    inputs = [
        own
        for source, raw in enumerate(features.raw_values(rows, lagged))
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
        yearly = (f"{own.origin}: season", f"{own.origin}: holiday")
        if at in features.trends:
            own.scale.spread *= TREND_DAMPING
        elif own.origin in moments and not own.name.startswith(yearly):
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
        median, reach = (scale.median, scale.reach) if scale else (0, 1e300)
        yield fitted(f"{raw.name} is missing", "flag", Scale(median=median, reach=reach))
