"""What a forecast sees of a series: its seasons, how far it looks back, and the other columns."""

import math
from typing import Literal, Self

import numpy as np

from tabfit.reading.rows import Rows, are_usable
from tabfit.records import FrozenRecord
from tabfit.series.keys import series_of
from tabfit.series.timeline import Timeline

# A week of half hours. A longer cycle would make every window too long.
MAX_SEASON = 336
MAX_WINDOW = 1024

Role = Literal["known", "past", "static"]


class Seasons(FrozenRecord):
    """Cycles of the calendar, in steps. 1 or 0 stands for none."""

    main: int = 1
    short: int = 0
    """The next shorter one, such as the day within a week of hours."""
    long: int = 0
    """The next longer one, such as the year around a week of days."""

    @classmethod
    def fit(cls, timeline: Timeline, length: int, main: int | None = None) -> Self:
        """For series of about `length` steps. Unless given, `main` is the longest seen twice."""
        cycles = timeline.seasons
        # Below a week's step, a year is too rare to lead, however few steps it has.
        leading = [n for name, n in cycles.items() if name != "year" or len(cycles) == 1]
        main = main or max((n for n in leading if n <= min(MAX_SEASON, length / 2)), default=1)
        return cls(
            main=main,
            short=max((n for n in cycles.values() if n < main and main % n == 0), default=0),
            long=min((n for n in cycles.values() if 3 * main < n <= length / 1.2), default=0),
        )

    def describe(self, timeline: Timeline) -> str:
        names = {steps: f"{name} ({steps} steps)" for name, steps in timeline.seasons.items()}
        found = [names.get(n, f"{n} steps") for n in (self.short, self.main, self.long) if n > 1]
        return ", ".join(found) or "none"

    def whole(self, steps: int, least: int) -> int:
        """`steps`, as a whole number of at least `least` main seasons."""
        return self.main * max(least, math.ceil(min(steps, MAX_WINDOW) / self.main))


class Covariate(FrozenRecord):
    """A column beside the target. A category is held as its place in `keys`."""

    name: str
    role: Role
    center: float = 0
    scale: float = 1
    keys: list[str] = []

    def encode(self, rows: Rows) -> np.ndarray:
        """NaN where the column is blank or absent, and -1 for a level that is not in `keys`."""
        if self.name not in rows.values and self.name not in rows.levels:
            return np.full(len(rows), np.nan, dtype=np.float32)
        if not self.keys:
            values = rows.values[self.name]
            return np.where(are_usable(values), values, np.nan).astype(np.float32)
        levels, codes = series_of(rows, [self.name]), {key: at for at, key in enumerate(self.keys)}
        found = [codes.get(key, -1 if key else np.nan) for key in levels.keys]
        return np.array(found, dtype=np.float32)[levels.codes]

    def expand(self, values: np.ndarray) -> np.ndarray:
        """[...] → [..., 1] scaled, or [..., levels] one-hot. NaN stays NaN."""
        values = values[..., None]
        if not self.keys:
            return (values - np.float32(self.center)) / np.float32(self.scale)
        return (values == np.arange(len(self.keys))) + 0 * values
