"""What a point in time says: the trend, the time of day, the weekday, the season, holidays."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from tabfit.reading.dates import DAY, HOUR, WEEK, YEAR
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
MONDAY = 4 * DAY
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
        damping = CYCLE_DAMPING if self.is_forecast else 1

        def named(part: str, values: np.ndarray, **details: Any) -> RawFeature:
            return RawFeature(f"{self.datetime}: {part}", self.datetime, values, **details)

        trend_damping = TREND_DAMPING if self.is_forecast else 1
        yield named("days", (seconds - self.start) / DAY, is_trend=True, damping=trend_damping)
        if "time of day" in self.harmonics:
            yield named("hour", seconds % DAY / HOUR, damping=damping)
        if "weekday" in self.harmonics:
            yield named("weekday", (seconds - MONDAY) // DAY % 7, damping=damping)
        if "season" in self.harmonics and (self.has_repeated_seasons or not self.is_forecast):
            yield named("day of year", seconds % YEAR / DAY, damping=damping)
        for name, harmonics in self.harmonics.items():
            length = CYCLES[name].length
            elapsed = seconds // DAY * DAY if name == "weekday" else seconds
            angle = (elapsed % length * (2 * np.pi / length)).astype(np.float32)
            details = {"is_signal": True, "damping": 1 if name == "season" else damping}
            for harmonic in range(1, harmonics + 1):
                yield named(f"{name} sin {harmonic}", np.sin(harmonic * angle), **details)
                yield named(f"{name} cos {harmonic}", np.cos(harmonic * angle), **details)
        if self.holidays:
            yield named("holiday", on_holiday(seconds, self.holidays), is_signal=True)


class DateStep(FeatureStep):
    order = 2

    calendars: list[Calendar]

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

    @property
    def required_columns(self) -> list[str]:
        return [calendar.datetime for calendar in self.calendars]
