"""Times of day and durations, as seconds."""

import math
import re
from collections.abc import Callable, Collection

import numpy as np
import pyarrow as pa

from tabfit.reading.numbers import map_distinct
from tabfit.reading.text import MISSING_VALUES, CellError, fold

_CLOCK = re.compile(r"(\d\d?)[:.]?(\d\d)(?:[:.]?(\d\d)([.,]\d+)?)? ?(?:([ap])\.?m\.?)?")
# As people, spreadsheets, Python and pandas write one: 44:46, 1:02:03.5, -1 days +23:00:00.
_WITH_COLONS = re.compile(
    r"(?:(?P<days>-?\d{1,6}) days?,? \+?|(?P<minus>-))?"
    r"(?P<first>\d{1,6}):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>[.,]\d+)?"
)
_UNITS = {"d(?:ays?)?": 86_400, "t?": 0, "h(?:rs?|ours?)?": 3600, "m(?:ins?)?": 60, "s(?:ecs?)?": 1}
# ISO 8601's PT1H30M, and 1h 30min.
_WITH_UNITS = re.compile(
    "p?"
    + "".join(
        rf"(?:(\d{{1,9}}(?:\.\d+)?) ?{unit} ?)?" if size else unit for unit, size in _UNITS.items()
    )
)


def parse_clock(text: str) -> float | None:
    """Seconds since midnight."""
    if not (match := _CLOCK.fullmatch(fold(text))):
        return None
    hours, minutes, seconds = (int(part or 0) for part in match.groups()[:3])
    if hours > (12 if match[5] else 24) or minutes > 59 or seconds > 60:
        return None
    if match[5]:
        hours = hours % 12 + 12 * (match[5] == "p")
    return hours * 3600 + minutes * 60 + seconds + _fraction(match[4])


def parse_duration(text: str, minutes_first: bool = False) -> float | None:
    """Seconds. `44:46` is hours and minutes, as in a spreadsheet, unless `minutes_first`."""
    text = fold(text)
    if match := _WITH_COLONS.fullmatch(text):
        seconds: float = int(match["first"]) * 60 + int(match["second"])
        if match["third"] or match["days"] or not (minutes_first or match["fraction"]):
            seconds = seconds * 60 + int(match["third"] or 0)
        seconds += int(match["days"] or 0) * 86_400 + _fraction(match["fraction"])
        return -seconds if match["minus"] else seconds
    if (match := _WITH_UNITS.fullmatch(text)) and any(match.groups()):
        parts = zip(match.groups(), filter(None, _UNITS.values()), strict=True)
        return sum(float(count or 0) * size for count, size in parts)
    return None


def _fraction(text: str | None) -> float:
    return float(f"0.{text[1:]}") if text else 0


def parse_times(
    cells: pa.StringArray, parse: Callable[[str], float | None], missing: Collection[str] = ()
) -> np.ndarray:
    """A column of times of day or of durations, each read by `parse`."""

    def seconds(text: str) -> float:
        if fold(text) in MISSING_VALUES or fold(text) in missing:
            return math.nan
        if (value := parse(text)) is None:
            raise CellError(text, "is not a time like 8:15 or 1:02:03")
        return value

    return map_distinct(cells, seconds)


def from_timedeltas(cells: pa.DurationArray) -> np.ndarray:
    return cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
