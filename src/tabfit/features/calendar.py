"""What a point in time says: the trend, the time of day, the weekday, the season, holidays."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tabfit.errors import TabfitError
from tabfit.reading.dates import DAY, HOUR, WEEK, YEAR
from tabfit.records import Record
from tabfit.settings.schema import FeatureSettings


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


class Calendar(Record):
    moment: str
    start: float = 0
    harmonics: dict[str, int] = {}
    """For each cycle that is used."""
    holidays: str | None = None
    is_forecast: bool = False
    """Rows to predict follow the training rows, so fine detail would mislead."""
    has_repeated_seasons: bool = False

    @classmethod
    def fit(
        cls, moment: str, seconds: np.ndarray, settings: FeatureSettings, is_forecast: bool
    ) -> "Calendar":
        times = np.unique(seconds[~np.isnan(seconds)])
        if len(times) < 2:
            return cls(moment=moment)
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
            moment=moment,
            start=times[0],
            harmonics=harmonics,
            holidays=settings.holidays,
            is_forecast=is_forecast,
            has_repeated_seasons=bool(span >= REPEATED_SEASONS),
        )

    def parts(self, seconds: np.ndarray) -> dict[str, np.ndarray]:
        """Numbers, which are scaled like any other."""
        parts = {"days": (seconds - self.start) / DAY}
        if "time of day" in self.harmonics:
            parts["hour"] = seconds % DAY / HOUR
        if "weekday" in self.harmonics:
            parts["weekday"] = (seconds - MONDAY) // DAY % 7
        if "season" in self.harmonics and (self.has_repeated_seasons or not self.is_forecast):
            parts["day of year"] = seconds % YEAR / DAY
        return parts

    def signals(self, seconds: np.ndarray) -> dict[str, np.ndarray]:
        """Waves and flags, which are within ±1 as they are."""
        signals = {}
        for name, harmonics in self.harmonics.items():
            length = CYCLES[name].length
            elapsed = seconds // DAY * DAY if name == "weekday" else seconds
            angle = (elapsed % length * (2 * np.pi / length)).astype(np.float32)
            for harmonic in range(1, harmonics + 1):
                signals[f"{name} sin {harmonic}"] = np.sin(harmonic * angle)
                signals[f"{name} cos {harmonic}"] = np.cos(harmonic * angle)
        if self.holidays:
            signals["holiday"] = _on_holiday(seconds, self.holidays)
        return signals


def _on_holiday(seconds: np.ndarray, place: str) -> np.ndarray:
    days, position = np.unique(np.nan_to_num(seconds // DAY), return_inverse=True)
    holidays = _holidays(place)
    flags = [day in holidays for day in days.astype("datetime64[D]").tolist()]
    return np.where(np.isnan(seconds), np.nan, np.array(flags, dtype=float)[position])


@cache
def _holidays(place: str) -> Any:
    import holidays

    country, _, region = place.upper().partition("-")
    try:
        return holidays.country_holidays(country, subdiv=region or None)
    except NotImplementedError:
        raise TabfitError(
            f"features.holidays: {place!r} is no known place. Use an ISO code, like DE or US-WA."
        ) from None
