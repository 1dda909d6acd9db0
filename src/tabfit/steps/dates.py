"""What a point in time says: the trend, the time of day, the weekday, the season, holidays."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, product
from typing import Any, NamedTuple, Self

import numpy as np

from tabfit.reading.dates import DAY, HOUR, MONDAY, WEEK, YEAR
from tabfit.reading.rows import Rows
from tabfit.records import FrozenRecord
from tabfit.series.holidays import on_holiday
from tabfit.settings.schema import FeatureSettings
from tabfit.steps import FeatureStep, RawFeature, TrainingSample


class Cycle(NamedTuple):
    length: int
    least_span: float
    """A cycle that training barely covers is left out: later rows fall on its unknown part."""
    largest_step: float
    harmonics: int
    forecast_harmonics: int


CYCLES = {
    "time of day": Cycle(DAY, 2 * DAY, 27 * DAY, harmonics=6, forecast_harmonics=3),
    "weekday": Cycle(WEEK, 2 * WEEK, 27 * DAY, harmonics=3, forecast_harmonics=3),
    "season": Cycle(YEAR, 0.98 * YEAR, YEAR / 2, harmonics=4, forecast_harmonics=1),
}
# From this span on, a forecast can tell a yearly event from one that happened once.
REPEATED_SEASONS = 1.5 * YEAR
# A forecast follows only the trends and cycles that the data insists on.
TREND_DAMPING, CYCLE_DAMPING = 10, 3


class Calendar(FrozenRecord):
    """The features of one datetime."""

    datetime: str
    start: float = 0
    harmonics: dict[str, int] = {}
    """For each cycle that is used."""
    holidays: str | None = None
    is_forecast: bool = False
    """Rows to predict follow the training rows, so fine detail would mislead."""
    has_repeated_seasons: bool = False

    @classmethod
    def fit(
        cls, datetime: str, seconds: np.ndarray, settings: FeatureSettings, is_forecast: bool
    ) -> "Calendar":
        times = np.unique(seconds[~np.isnan(seconds)])
        if len(times) < 2:
            return cls(datetime=datetime)
        step = np.median(np.diff(times))
        # By quantiles, as one stray date must not make a short span look long.
        span = np.ptp(np.quantile(times, [0.005, 0.995])) / 0.99 + step
        harmonics = {
            name: cycle.forecast_harmonics if is_forecast else cycle.harmonics
            for name, cycle in CYCLES.items()
            if settings.calendar
            and span >= cycle.least_span
            and step < cycle.largest_step
            and np.ptp(times % cycle.length) > 0
        }
        return cls(
            datetime=datetime,
            start=times[0],
            harmonics=harmonics,
            holidays=settings.holidays,
            is_forecast=is_forecast,
            has_repeated_seasons=bool(span >= REPEATED_SEASONS),
        )

    def features(self, seconds: np.ndarray) -> Iterator[RawFeature]:
        for (part, details), values in zip(self._parts.items(), self.values(seconds), strict=True):
            yield RawFeature(f"{self.datetime}: {part}", self.datetime, values, **details)

    def values(self, seconds: np.ndarray) -> Iterator[np.ndarray]:
        """Of each of `_parts`."""
        days = np.floor(seconds / DAY)
        yield (seconds - self.start) / DAY
        phases = {
            name: _remainder(days * DAY if name == "weekday" else seconds, CYCLES[name].length)
            for name in self.harmonics
        }
        if "hour" in self._parts:
            yield phases["time of day"] / HOUR
        if "weekday" in self._parts:
            yield _remainder(days - MONDAY // DAY, 7)
        if "day of year" in self._parts:
            yield phases["season"] / DAY
        for name, multiples in self._multiples.items():
            angle = (phases[name] * (2 * np.pi / CYCLES[name].length)).astype(np.float32)
            angles = multiples * angle
            yield from chain(*zip(np.sin(angles), np.cos(angles), strict=True))
        if self.holidays:
            yield on_holiday(seconds, self.holidays)

    @cached_property
    def _parts(self) -> dict[str, dict[str, Any]]:
        """The names of its features, each with its fields of `RawFeature`."""
        trend, damping = (TREND_DAMPING, CYCLE_DAMPING) if self.is_forecast else (1, 1)
        parts: dict[str, dict[str, Any]] = {"days": {"is_trend": True, "damping": trend}}
        if "time of day" in self.harmonics:
            parts["hour"] = {"damping": damping}
        if "weekday" in self.harmonics:
            parts["weekday"] = {"damping": damping}
        if "season" in self.harmonics and (self.has_repeated_seasons or not self.is_forecast):
            parts["day of year"] = {"damping": damping}
        for name, count in self.harmonics.items():
            details = {"is_signal": True, "damping": 1 if name == "season" else damping}
            for harmonic, wave in product(range(1, count + 1), ("sin", "cos")):
                parts[f"{name} {wave} {harmonic}"] = details
        return parts | ({"holiday": {"is_signal": True}} if self.holidays else {})

    @cached_property
    def _multiples(self) -> dict[str, np.ndarray]:
        """For each cycle, [harmonics, 1]."""
        counts = self.harmonics.items()
        return {name: np.arange(1, n + 1, dtype=np.float32)[:, None] for name, n in counts}


def _remainder(values: np.ndarray, divisor: int) -> np.ndarray:
    """As `%`, which is several times slower."""
    return values - np.floor(values / divisor) * divisor


class DateStep(FeatureStep):
    order = 2

    calendars: list[Calendar]

    @property
    def requirements(self) -> tuple[str, ...]:
        return ("holidays",) if any(calendar.holidays for calendar in self.calendars) else ()

    @classmethod
    def fit(cls, sample: TrainingSample) -> Self | None:
        settings, is_forecast = sample.settings.features, sample.prepared.split.is_forecast
        calendars = [
            Calendar.fit(name, sample.rows.values[name], settings, is_forecast)
            for name in sample.datetimes
        ]
        return cls(calendars=calendars) if calendars else None

    def transform(self, rows: Rows) -> Iterator[RawFeature]:
        for calendar in self.calendars:
            yield from calendar.features(rows.values[calendar.datetime])

    def values(self, rows: Rows) -> Iterator[np.ndarray]:
        return chain(*(c.values(rows.values[c.datetime]) for c in self.calendars))

    @property
    def required_columns(self) -> list[str]:
        return [calendar.datetime for calendar in self.calendars]
