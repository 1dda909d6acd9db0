"""The calendar of a set of series: its step, the hours and days that it skips, and its seasons."""

from functools import cached_property
from typing import Self

import numpy as np

from tabfit.errors import TabfitError, counted
from tabfit.reading.dates import DAY, HOUR, MONDAY, WEEK, YEAR
from tabfit.records import FrozenRecord

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
UNITS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": 60, "second": 1}
# A weekday or a time of day that occurs this much less often than the commonest is skipped.
RARE = 0.1
# Jittered steps within this share of a round one, such as a minute, are taken as that.
JITTER = 0.05
ROUND_STEPS = np.r_[
    np.outer([0.001, 0.01, 0.1], [1, 2, 2.5, 5]).ravel(),
    np.outer([1, 60], [1, 2, 5, 10, 15, 20, 30]).ravel(),
    HOUR * np.array([1, 2, 3, 4, 6, 8, 12, 24, 168]),
]


class Timeline(FrozenRecord):
    """Numbers the steps of a calendar, so that Monday follows Friday where no weekend occurs.

    Times are seconds since 1970. A position counts steps from `origin`; a tick is a whole one.
    """

    step: float
    """In seconds, or in months."""
    origin: float = 0
    """The time of tick 0, in the same unit."""
    in_months: bool = False
    day_of_month: int = 1
    """31 is every month's last day."""
    weekdays: list[int] = []
    """Those that occur, with 0 for Monday. Empty unless weekdays or times of day are skipped."""
    slots: list[int] = []
    """Likewise the steps of a day that occur."""

    @classmethod
    def fit(cls, seconds: np.ndarray, series: np.ndarray) -> Self:
        """From the commonest gap between the times of one series. `series` has a code a row."""
        dated = ~np.isnan(seconds)
        seconds, series = seconds[dated], series[dated]
        order = np.lexsort((seconds, series))
        gaps = np.diff(seconds[order])[np.diff(series[order]) == 0].round(6)
        if not len(gaps := gaps[gaps > 0]):
            raise TabfitError("A series needs more than one date, and none has.")
        step, times = _commonest_gap(gaps), np.unique(seconds)
        months = round(step / (YEAR / 12))
        if months and abs(step - months * YEAR / 12) < 3 * DAY:
            is_last = _months(times + DAY) > _months(times)
            days = np.where(is_last, 31, (times - _month_starts(_months(times))) // DAY + 1)
            # Steps of 28 or 30 days are all alike, and drift through the month.
            if (gaps % step > 0).mean() > 0.05 or not np.ptp(days):
                origin, day = _mode(_months(times) % months), int(_mode(days))
                return cls(step=months, origin=origin, in_months=True, day_of_month=day)
        timeline = cls(step=step, origin=_phase(times, step))
        return timeline._with_skips(times) if 60 <= step <= DAY and DAY % step == 0 else timeline

    def _with_skips(self, times: np.ndarray) -> Self:
        per_day = int(DAY // self.step)
        monday = self.origin - (self.origin - MONDAY) // self.step % (7 * per_day) * self.step
        days, slots = np.divmod(np.unique(np.rint((times - monday) / self.step)), per_day)
        days = np.unique(days)
        weekdays = _common(days % 7) if np.ptp(days) >= 14 else list(range(7))
        common = _common(slots) if len(days) >= 3 else list(range(per_day))
        # Sparse events leave slots empty by chance, but a timetable fills those that it has.
        if len(slots) < 0.5 * len(common) * len(days):
            common = list(range(per_day))
        if len(weekdays) * len(common) == 7 * per_day:
            return self
        return self.replace(origin=float(monday), weekdays=weekdays, slots=common)

    def positions(self, seconds: np.ndarray) -> np.ndarray:
        """A time that is skipped lies between its neighbours. NaN stays NaN."""
        if self.in_months:
            return (np.where(np.isnan(seconds), np.nan, _months(seconds)) - self.origin) / self.step
        steps = (seconds - self.origin) / self.step
        if not self.weekdays:
            return steps
        slots, length = self._week, WEEK / self.step
        weeks, within = np.divmod(steps, length)
        knots = np.r_[slots[-1] - length, slots, slots[0] + length]
        return weeks * len(slots) + np.interp(within, knots, np.arange(-1, len(slots) + 1))

    def ticks(self, seconds: np.ndarray) -> np.ndarray:
        """The nearest step of each time."""
        return np.rint(self.positions(seconds)).astype(np.int64)

    def skips(self, seconds: np.ndarray) -> np.ndarray:
        """Whether each time is on a weekday or at a time of day that the calendar leaves out."""
        if not self.weekdays:
            return np.zeros(len(seconds), dtype=bool)
        steps = np.rint((seconds - self.origin) / self.step)
        return ~np.isin(steps % (WEEK / self.step), self._week)

    def seconds(self, ticks: np.ndarray) -> np.ndarray:
        """The reverse of `positions`."""
        if self.in_months:
            months = np.rint(ticks * self.step + self.origin).astype(np.int64)
            wanted = _month_starts(months) + (self.day_of_month - 1) * DAY
            return np.minimum(wanted, _month_starts(months + 1) - DAY)
        if self.weekdays:
            weeks, within = np.divmod(np.rint(ticks).astype(np.int64), len(self._week))
            ticks = weeks * (WEEK / self.step) + self._week[within]
        return np.round(self.origin + ticks * self.step, 6)

    @cached_property
    def _week(self) -> np.ndarray:
        """The steps of a week that occur."""
        return np.add.outer(np.array(self.weekdays) * (DAY // self.step), self.slots).ravel()

    @cached_property
    def seasons(self) -> dict[str, int]:
        """The calendar's cycles that last several steps, shortest first, with their steps."""
        if self.in_months:
            steps = {"year": 12 / self.step}
        else:
            day = len(self.slots) or DAY / self.step
            week = (len(self.weekdays) or 7) * day
            # 52 weeks keep the weekday, which matters more than the date.
            steps = {"day": day, "week": week, "year": 52 * week}
            if self.step < 15 * 60 and not self.slots:
                steps = {"minute": 60 / self.step, "hour": HOUR / self.step} | steps
        whole = {name: round(n) for name, n in steps.items() if abs(n - round(n)) < 1e-6}
        return {name: count for name, count in whole.items() if count > 1}

    def __str__(self) -> str:
        if self.in_months:
            named = {3: "1 quarter", 12: "1 year"}
            return named.get(int(self.step), counted(int(self.step), "month"))
        unit = next((name for name, size in UNITS.items() if self.step % size == 0), None)
        text = counted(int(self.step // UNITS[unit]), unit) if unit else f"{self.step:g} seconds"
        if 0 < len(self.weekdays) < 7:
            skipped = (name for day, name in enumerate(WEEKDAYS) if day not in self.weekdays)
            text += f", without {' and '.join(skipped)}"
        if 0 < len(self.slots) < DAY // self.step:
            text += f", {len(self.slots)} times a day"
        return text


def _commonest_gap(gaps: np.ndarray) -> float:
    # Gaps within about a tenth of each other count as one, for the sake of jittery clocks.
    sizes = np.log(gaps)
    centre = _mode(np.rint(sizes * 10)) / 10
    near = gaps[np.abs(sizes - centre) < 0.15]
    step = float(np.quantile(near, 0.5, method="lower"))
    if (near == step).mean() > 0.5 and step == round(step, 3):
        return step
    nearest = ROUND_STEPS[np.abs(np.log(ROUND_STEPS / step)).argmin()]
    return float(nearest if abs(nearest / step - 1) < JITTER else near.mean())


def _phase(times: np.ndarray, step: float) -> float:
    """The newest time, moved onto the grid that most recent times lie on."""
    offsets = (times[-101:] - times[-1] + step / 2) % step - step / 2
    return round(float(times[-1] + np.quantile(offsets, 0.5, method="lower")), 6)


def _common(values: np.ndarray) -> list[int]:
    counts = np.bincount(values.astype(np.int64))
    return np.flatnonzero(counts > RARE * counts.max()).tolist()


def _mode(values: np.ndarray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _months(seconds: np.ndarray) -> np.ndarray:
    days = (np.nan_to_num(seconds) // DAY).astype(np.int64)
    return days.astype("datetime64[D]").astype("datetime64[M]").view(np.int64)


def _month_starts(months: np.ndarray) -> np.ndarray:
    return months.astype("datetime64[M]").astype("datetime64[s]").view(np.int64).astype(np.float64)
