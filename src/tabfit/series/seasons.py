"""The seasons of a series, which set how far a forecast looks back."""

import math
from typing import Self

from tabfit.records import FrozenRecord
from tabfit.series.timeline import Timeline

# A week of half hours. A longer cycle would make every window too long.
MAX_SEASON = 336
MAX_WINDOW = 1024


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
