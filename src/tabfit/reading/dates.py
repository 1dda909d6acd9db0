"""Dates and clock times in their usual spellings, as seconds since 1970 on the local clock."""

import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfit.reading.numbers import map_distinct
from tabfit.reading.text import MISSING_VALUES, CellError, fold

HOUR, DAY, WEEK, YEAR = 3600, 86_400, 7 * 86_400, 31_556_952
# Dates outside these years are placeholders, such as 9999-12-31 and 0001-01-01.
EARLIEST, LATEST = (1500 - 1970) * YEAR, (2500 - 1970) * YEAR

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for spelling in (name, name[:3], name[:4])
}

# Shared by Python and Arrow. The zone is matched and dropped: the clock counts as written.
_STAMP = (
    r"(?i)^\s*(?P<day>.*?)(?:(?:t|,?\s+|\s+at\s+)"
    r"(?P<clock>\d\d?:\d\d(?::\d\d)?|\d\d\.\d\d\.\d\d|\d{6})(?:[.,]\d+)?"
    r"\s*(?P<half>[ap]\.?m\.?)?\s*(?:[a-z]{1,4})?\s*(?:[-+]\d\d?(?::?\d\d)?)?)?\s*$"
)
_CLOCK = re.compile(r"(\d\d?)[:.]?(\d\d)(?:[:.]?(\d\d)(?:[.,]\d+)?)? ?(?:([ap])\.?m\.?)?")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)日?|[-/](\d\d))")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_QUARTER = re.compile(r"(\d{4})[- ]?q([1-4])|q([1-4])[- ](\d{4})")

ORDER_PROOFS = {
    True: re.compile(r"(?<![\d:./-])(1[3-9]|2\d|3[01])[-/.] ?\d\d?[-/.] ?\d\d"),
    False: re.compile(r"(?<![\d:./-])\d\d?[-/.] ?(1[3-9]|2\d|3[01])[-/.] ?\d\d"),
}
EITHER_ORDER = re.compile(r"^.*?(?<![\d:./-])0?(\d\d?)[-/.] ?(?!0?\1\D)\d\d?[-/.].*$", re.MULTILINE)


def parse_clock(text: str) -> float | None:
    """Seconds since midnight."""
    if not (match := _CLOCK.fullmatch(fold(text))):
        return None
    hours, minutes, seconds = (int(part or 0) for part in match.groups()[:3])
    if hours > (12 if match[4] else 24) or minutes > 59 or seconds > 60:
        return None
    if match[4]:
        hours = hours % 12 + 12 * (match[4] == "p")
    return hours * HOUR + minutes * 60 + seconds


def parse_day(text: str, day_first: Callable[[], bool]) -> float | None:
    text = fold(text)
    if text in MISSING_VALUES or text == "0000-00-00":
        return math.nan
    if (parts := _year_month_day(_WEEKDAY.sub("", text), day_first)) is None:
        return None
    try:
        return float((date(*parts) - date(1970, 1, 1)).days * DAY)
    except (ValueError, OverflowError):
        return None


def _year_month_day(text: str, day_first: Callable[[], bool]) -> tuple[int, int, int] | None:
    if match := _COMPACT.fullmatch(text):
        return int(match[1]), int(match[2]), int(match[3])
    if match := _YEAR_FIRST.fullmatch(text):
        return int(match[1]), int(match[2] or match[4]), int(match[3] or 1)
    if match := _YEAR_LAST.fullmatch(text):
        if match[2] == "." and len(match[4]) == 2 and len(text) < 8:
            return None  # A version, like 1.2.10.
        first, second = int(match[1]), int(match[3])
        day, month = (first, second) if first == second or day_first() else (second, first)
        return _full_year(match[4]), month, day
    if match := re.fullmatch(r"(\d\d?)/(\d{4})", text):
        return int(match[2]), int(match[1]), 1
    if match := _QUARTER.fullmatch(text):
        return int(match[1] or match[4]), 3 * int(match[2] or match[3]) - 2, 1
    return _with_month_name(text)


def _with_month_name(text: str) -> tuple[int, int, int] | None:
    words = re.findall(r"\d{1,9}|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b( of)?", "", text))
    months = [MONTHS[word] for word in words if word in MONTHS]
    numbers = [word for word in words if word.isdecimal()]
    if len(months) != 1 or len(numbers) != len(words) - 1 or len(numbers) not in (1, 2):
        return None
    if len(numbers) == 1:
        is_year = len(numbers[0]) == 4 or re.fullmatch(r"[a-z]{3}-\d\d", text)  # Excel's Jan-15.
        return (_full_year(numbers[0]), months[0], 1) if is_year else None
    day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
    return _full_year(year), months[0], int(day)


def _full_year(digits: str) -> int:
    year = int(digits)
    return year if len(digits) > 2 else year + (1900 if year >= 69 else 2000)


def looks_like_date(text: str) -> bool:
    match = re.match(_STAMP, text) if len(text) < 80 else None
    return match is not None and (
        parse_day(match["day"], lambda: True) is not None
        or parse_day(match["day"], lambda: False) is not None
    )


def parse_dates(
    cells: pa.StringArray, day_first: Callable[[], bool], missing: Collection[str]
) -> np.ndarray:
    """`day_first` is asked only if some cell depends on it."""
    if not missing:
        with suppress(pa.ArrowInvalid):
            cells[:20].cast(pa.timestamp("us"))
            return from_timestamps(cells.cast(pa.timestamp("us")))

    def day(text: str) -> float:
        if fold(text) in missing:
            return math.nan
        if (seconds := parse_day(text, day_first)) is not None:
            return seconds
        if re.fullmatch(r"\d{4,19}(\.\d+)?", text):
            return from_numbers(np.array([float(text)]))[0]
        order = " in the column's order of day and month (data.day_first)"
        raise CellError(text, "is not a date" + (order if looks_like_date(text) else ""))

    # Days and clock times repeat far more often than whole timestamps do.
    parts = pc.extract_regex(pc.utf8_normalize(cells.fill_null(""), "NFKC"), "(?s)" + _STAMP)
    _check_short_years(parts.field("day").unique().to_pylist())
    clocks = pc.binary_join_element_wise(parts.field("clock"), parts.field("half"), "")
    seconds = np.nan_to_num(parse_clocks(clocks, ()))
    return _plausible(map_distinct(parts.field("day"), day) + seconds)


def _check_short_years(days: list[str]) -> None:
    """Two digits mean 1969 to 2068, and come last. Refuse days that contradict either."""
    matches = filter(None, (_YEAR_LAST.fullmatch(day) for day in days))
    short = {int(match[4]): match for match in matches if len(match[4]) == 2}
    spans_the_turn = short.keys() & range(64, 69) and short.keys() & range(69, 74)
    if spans_the_turn or (len(short) >= 28 and min(short) >= 1 and max(short) <= 31):
        raise CellError(short[min(short)][0], "has an unclear year; write years with four digits")


def parse_clocks(cells: pa.StringArray, missing: Collection[str]) -> np.ndarray:
    def clock(text: str) -> float:
        if fold(text) in MISSING_VALUES or fold(text) in missing:
            return math.nan
        if (seconds := parse_clock(text)) is None:
            raise CellError(text, "is not a time of day")
        return seconds

    return map_distinct(cells, clock)


def from_timestamps(cells: pa.Array) -> np.ndarray:
    if getattr(cells.type, "tz", None):
        cells = pc.local_timestamp(cells)
    stamps = cells.to_numpy(zero_copy_only=False).astype("datetime64[s]")
    return _plausible(stamps.view(np.int64).astype(np.float64))


def from_numbers(values: np.ndarray) -> np.ndarray:
    """Years, Excel's day numbers, 203107, 20310703 and Unix times; their ranges do not overlap."""
    seconds = np.full(len(values), np.nan)
    year = (values >= 1500) & (values < 2500) & (values % 1 == 0)
    compact = (values >= 19e6) & (values < 21e6)
    seconds[year] = from_parts(values[year], np.ones(year.sum()), np.ones(year.sum()))
    packed = values[compact]
    seconds[compact] = from_parts(packed // 10_000, packed // 100 % 100, packed % 100)
    monthly = (values >= 190_000) & (values < 210_000)
    seconds[monthly] = from_parts(
        values[monthly] // 100, values[monthly] % 100, np.ones(monthly.sum())
    )
    serial = (values >= 10_000) & (values < 100_000)
    seconds[serial] = np.round((values[serial] - 25_569) * DAY)
    for per_second in (1, 1e3, 1e6, 1e9):
        unix = (values >= 1e8 * per_second) & (values < 1e10 * per_second)
        seconds[unix] = values[unix] // per_second
    if (wrong := np.isnan(seconds) & ~np.isnan(values) & (values != 99_991_231)).any():
        raise CellError(values[wrong][0].item(), "is not a date")
    return seconds


def from_parts(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Missing where a part is missing or out of its range."""
    valid = (year >= 1500) & (year < 2500) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype("datetime64[M]")
    return np.where(valid, months.astype("datetime64[s]").view(np.int64) + (day - 1) * DAY, np.nan)


def as_datetimes(seconds: np.ndarray) -> np.ndarray:
    known = ~np.isnan(seconds)
    whole = np.where(known, seconds, 0).astype(np.int64).view("datetime64[s]")
    return np.where(known, whole, np.datetime64("NaT", "s"))


def date_text(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s")).replace("T00:00:00", "").replace("T", " ")


def _plausible(seconds: np.ndarray) -> np.ndarray:
    return np.where((seconds > EARLIEST) & (seconds < LATEST), seconds, np.nan)
