"""What a point in time says: the trend, the time of day, the weekday, the season, holidays."""

from functools import cache
from typing import Any

import numpy as np

from tabfit.errors import TabfitError
from tabfit.settings.schema import Record
from tabfit.table.dates import DAY, HOUR, WEEK, YEAR

# Each cycle's length, its harmonics, and how much of it training must span for it to be used.
CYCLES = {
    "time of day": (DAY, 3, 2 * DAY),
    "weekday": (WEEK, 3, 2 * WEEK),
    "season": (YEAR, 1, 0.98 * YEAR),
}
MONDAY = 4 * DAY


class Calendar(Record):
    moment: str
    start: float
    cycles: list[str]
    holidays: str | None

    @classmethod
    def fit(
        cls, moment: str, seconds: np.ndarray, cycles: bool, holidays: str | None
    ) -> "Calendar":
        times = np.unique(seconds[~np.isnan(seconds)])
        if len(times) < 2:
            return cls(moment=moment, start=0, cycles=[], holidays=None)
        # One stray date must not make a short span look long.
        first, last = np.quantile(times, [0.005, 0.995])
        step = np.median(np.diff(times))
        covered = [
            name
            for name, (length, _, span) in CYCLES.items()
            if (last - first) / 0.99 + step >= span
            and np.ptp(times % length) > 0
            and step < (27 * DAY if name != "season" else YEAR / 2)
        ]
        return cls(
            moment=moment, start=times[0], cycles=covered if cycles else [], holidays=holidays
        )

    def parts(self, seconds: np.ndarray) -> dict[str, np.ndarray]:
        """Numbers, which are scaled like any other."""
        parts = {"days": (seconds - self.start) / DAY}
        if "time of day" in self.cycles:
            parts["hour"] = seconds % DAY / HOUR
        if "weekday" in self.cycles:
            parts["weekday"] = (seconds - MONDAY) // DAY % 7
        return parts

    def signals(self, seconds: np.ndarray) -> dict[str, np.ndarray]:
        """Waves and flags, which are within ±1 as they are."""
        signals = {}
        for name in self.cycles:
            length, harmonics, _ = CYCLES[name]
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
