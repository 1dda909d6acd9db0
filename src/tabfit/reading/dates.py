"""Dates and timestamps in their usual spellings, as seconds since 1970 on the local clock."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfit.arrays import take
from tabfit.reading.durations import parse_clock, parse_times
from tabfit.reading.numbers import map_distinct
from tabfit.reading.text import MISSING_VALUES, CellError, fold

HOUR, DAY, WEEK, YEAR = 3600, 86_400, 7 * 86_400, 31_556_952
MONDAY = 4 * DAY  # The first one in 1970.
# Dates outside these years are placeholders, such as 9999-12-31 and 0001-01-01.
EARLIEST, LATEST = (1500 - 1970) * YEAR, (2500 - 1970) * YEAR
_MONTH_STARTS = (
    np.arange("1500", "2500", dtype="datetime64[M]").astype("datetime64[s]").astype(float)
)

_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
)
MONTHS = {
    spelling: number
    for names in _MONTH_NAMES
    for number, name in enumerate(names.split(), start=1)
    for spelling in (name, name[:3], name[:4])
    if spelling != "jui"  # June or July.
} | {"mrz": 3}
FIRST_YEAR = 1950
_TO_TIMESTAMPS = pc.CastOptions(pa.timestamp("us"))  # Making them takes longer than one cell.

# Shared by Python and Arrow.
_STAMP = (
    r"(?i)^\s*(?P<day>.*?)(?:(?:t|,?\s+|\s+at\s+)"
    r"(?P<clock>\d\d?:\d\d(?::\d\d)?|\d\d\.\d\d\.\d\d|\d{6})(?:[.,](?P<fraction>\d+))?"
    r"\s*(?P<half>[ap]\.?m\.?)?\s*(?P<zone>(?:[a-z]{1,4})?\s*(?:[-+]\d\d?(?::?\d\d)?)?))?\s*$"
)
_OFFSET = re.compile(r"(?:z|utc|gmt)|[a-z ]*([-+])(\d\d?):?(\d\d)?")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)日?|[-/](\d\d))")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
# Quarters, half years, months and ISO weeks, as offices of statistics write them: 2019-W02.
_PERIOD = re.compile(
    r"(?P<year>\d{4})[- ]?(?P<unit>[qhsmw]) ?(?P<count>\d\d?)(?:-?(?P<day>[1-7]))?"
)
_PERIOD_FIRST = re.compile(
    r"(?:[ck](?=w))?(?P<unit>[qhw])(?:eek)? ?(?P<count>\d\d?),?[-/ ](?P<year>\d{4})"
)
_PERIOD_MONTHS = {"q": 3, "h": 6, "s": 6, "m": 1}

ORDER_PROOFS = {
    True: re.compile(r"(?<![\d:./-])(1[3-9]|2\d|3[01])[-/.] ?\d\d?[-/.] ?\d\d"),
    False: re.compile(r"(?<![\d:./-])\d\d?[-/.] ?(1[3-9]|2\d|3[01])[-/.] ?\d\d"),
}
EITHER_ORDER = re.compile(r"^.*?(?<![\d:./-])0?(\d\d?)[-/.] ?(?!0?\1\D)\d\d?[-/.].*$", re.MULTILINE)


def parse_day(
    text: str, day_first: Callable[[], bool], first_year: int = FIRST_YEAR
) -> float | None:
    """One day, or None if it is none. Two digits are a year of the hundred from `first_year`."""
    text = fold(text)
    if text in MISSING_VALUES or text == "0000-00-00":
        return math.nan
    if (parts := _year_month_day(text, day_first)) is None:
        return None
    digits, month, day = parts
    year = int(digits) if len(digits) > 2 else first_year + (int(digits) - first_year) % 100
    try:
        return float((date(year, month, day) - date(1970, 1, 1)).days * DAY)
    except (ValueError, OverflowError):
        return None


def _year_month_day(text: str, day_first: Callable[[], bool]) -> tuple[str, int, int] | None:
    """The year is as it was written."""
    text = _WEEKDAY.sub("", text)
    if match := _COMPACT.fullmatch(text):
        return match[1], int(match[2]), int(match[3])
    if match := _YEAR_FIRST.fullmatch(text):
        return match[1], int(match[2] or match[4]), int(match[3] or 1)
    if match := _YEAR_LAST.fullmatch(text):
        if match[2] == "." and len(match[4]) == 2 and len(text) < 8:
            return None  # A version, like 1.2.10.
        first, second = int(match[1]), int(match[3])
        day, month = (first, second) if first == second or day_first() else (second, first)
        return match[4], month, day
    if match := re.fullmatch(r"(\d\d?)/(\d{4})", text):
        return match[2], int(match[1]), 1
    if match := _PERIOD.fullmatch(text) or _PERIOD_FIRST.fullmatch(text):
        return _period_start(**match.groupdict())
    return _with_month_name(text)


def _period_start(year: str, unit: str, count: str, day: str = "") -> tuple[str, int, int] | None:
    if not "1500" <= year < "2500":
        return None  # A code, like 4711-M2.
    if unit in _PERIOD_MONTHS:
        return None if day else (year, (int(count) - 1) * _PERIOD_MONTHS[unit] + 1, 1)
    with suppress(ValueError):
        start = date.fromisocalendar(int(year), int(count), int(day or 1))
        return str(start.year), start.month, start.day
    return None


def _with_month_name(text: str) -> tuple[str, int, int] | None:
    words = re.findall(r"\d{1,9}|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b( of)?| de\b", "", text))
    months = [MONTHS[word] for word in words if word in MONTHS]
    numbers = [word for word in words if word.isdecimal()]
    if len(months) != 1 or len(numbers) != len(words) - 1 or len(numbers) not in (1, 2):
        return None
    if len(numbers) == 1:
        is_year = len(numbers[0]) == 4 or re.fullmatch(r"[a-z]{3}-\d\d", text)  # Excel's Jan-15.
        return (numbers[0], months[0], 1) if is_year else None
    day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
    return year, months[0], int(day)


def find_first_year(cells: pa.Array) -> int:
    """The start of a century that holds these dates unbroken, as near to FIRST_YEAR as can be."""
    if cells.type == pa.string():
        written = _written_years(_stamp_parts(cells.unique()).field("day").unique().to_pylist())
        years = sorted({int(digits) for digits in written if "1500" <= digits.zfill(4) < "2500"})
        if short := sorted({int(digits) for digits in written if len(digits) <= 2}):
            years = sorted(FIRST_YEAR + (year - FIRST_YEAR) % 100 for year in short)
            # The century turns in the latest wide gap between the years, or else in the widest.
            gaps = np.diff(years, append=years[0] + 100)
            last = years[np.flatnonzero(gaps >= min(15, gaps.max()))[-1]]
            years = sorted(year - 100 * (year > last) for year in years)
    else:
        seconds = from_timestamps(cells)
        years = np.unique(1970 + seconds[~np.isnan(seconds)] // YEAR).tolist()
    if not years or (spare := 99 - (years[-1] - years[0])) < 0:
        return FIRST_YEAR
    margin = min(10, spare // 2)
    return int(np.clip(FIRST_YEAR, years[-1] - 99 + margin, years[0] - margin))


def _written_years(days: Iterable[str]) -> dict[str, str]:
    """Each year as it was written, with a day that has it."""
    parts = ((_year_month_day(fold(day), lambda: True), day) for day in days)
    return {found[0]: day for found, day in parts if found}


def looks_like_date(text: str) -> bool:
    match = re.match(_STAMP, text) if len(text) < 80 else None
    return match is not None and (
        parse_day(match["day"], lambda: True) is not None
        or parse_day(match["day"], lambda: False) is not None
    )


def parse_dates(
    cells: pa.StringArray,
    day_first: Callable[[], bool],
    missing: Collection[str],
    first_year: int = FIRST_YEAR,
) -> np.ndarray:
    """The clock as it was written. `day_first` is asked only if some cell depends on it."""
    if not missing:
        with suppress(pa.ArrowInvalid):
            if len(cells) > 20:  # Failing on a whole column is slow.
                pc.call_function("cast", [cells[:20]], _TO_TIMESTAMPS)
            return from_timestamps(pc.call_function("cast", [cells], _TO_TIMESTAMPS))

    def day(text: str) -> float:
        if fold(text) in missing:
            return math.nan
        if (seconds := parse_day(text, day_first, first_year)) is not None:
            return seconds
        if re.fullmatch(r"\d{4,19}(\.\d+)?", text):
            return from_numbers(np.array([float(text)]))[0]
        order = " in the column's order of day and month (data.day_first)"
        raise CellError(text, "is not a date" + (order if looks_like_date(text) else ""))

    # Days and clock times repeat far more often than whole timestamps do.
    parts = _stamp_parts(cells)
    _check_short_years(parts.field("day").unique().to_pylist(), first_year)
    clocks = pc.binary_join_element_wise(parts.field("clock"), parts.field("half"), "")
    fractions = pc.binary_join_element_wise("0.", parts.field("fraction"), "").cast(pa.float64())
    seconds = np.nan_to_num(parse_times(clocks, parse_clock)) + fractions.to_numpy()
    return plausible(map_distinct(parts.field("day"), day) + seconds)


def _stamp_parts(cells: pa.StringArray) -> pa.StructArray:
    return pc.extract_regex(pc.utf8_normalize(cells.fill_null(""), "NFKC"), "(?s)" + _STAMP)


def _check_short_years(days: list[str], first_year: int) -> None:
    """Refuse two-digit years that run across their century's turn, or that seem to be days."""
    written = _written_years(day for day in days if not re.search(r"\d{4}", day))
    short = {int(digits): day for digits, day in written.items() if len(digits) <= 2}
    places = {(year - first_year) % 100 for year in short}
    spans_the_turn = places & {0, 1} and places & {98, 99}
    if spans_the_turn or (len(short) >= 28 and min(short) >= 1 and max(short) <= 31):
        raise CellError(short[min(short)], "has an unclear year; write years with four digits")


def from_timestamps(cells: pa.Array) -> np.ndarray:
    """The clock in the cells' own zone."""
    if getattr(cells.type, "tz", None):
        cells = pc.local_timestamp(cells)
    per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[cells.type.unit]
    stamps = cells.to_numpy(zero_copy_only=False)
    ticks = stamps.view(np.int64)
    whole = ticks // per_second
    rest, seconds = ticks - whole * per_second, whole.astype(np.float64)
    if cells.null_count:
        seconds[np.isnat(stamps)] = np.nan
    return plausible(seconds + rest / per_second) if np.count_nonzero(rest) else _in_range(seconds)


def zones_of(cells: pa.Array, seconds: np.ndarray) -> set[str | None]:
    """The zones of the cells that were read as `seconds`; None for a time without one."""
    known = np.flatnonzero(~np.isnan(seconds))
    if not len(known) or cells.type != pa.string():
        return {getattr(cells.type, "tz", None)} if len(known) else set()
    if np.isnan(_offsets(cells.take(known[:1]))[0]):  # Enough to know that they share none.
        return {None}
    return set(map(_zone_name, np.unique(_offsets(cells)[known])))


def _zone_name(offset: float) -> str | None:
    if np.isnan(offset):
        return None
    return "{}{:02}:{:02}".format("-" if offset < 0 else "+", *divmod(abs(int(offset)) // 60, 60))


def _offsets(cells: pa.StringArray) -> np.ndarray:
    """Seconds ahead of UTC, or NaN where a cell does not say."""

    def offset(zone: str) -> float:
        if not (match := _OFFSET.fullmatch(fold(zone))):
            return math.nan
        hours, minutes = int(match[2] or 0), int(match[3] or 0)
        seconds = hours * HOUR + minutes * 60 if hours < 24 and minutes < 60 else math.nan
        return -seconds if match[1] == "-" else seconds

    return map_distinct(_stamp_parts(cells).field("zone"), offset)


def in_zone(cells: pa.Array, seconds: np.ndarray, zone: str) -> np.ndarray:
    """The clock in `zone` for the cells that name theirs, and `seconds` for the others."""
    if cells.type != pa.string():
        is_zoned = getattr(cells.type, "tz", None)
        return (
            from_timestamps(cells.cast(pa.timestamp(cells.type.unit, zone)))
            if is_zoned
            else seconds
        )
    unzoned = np.isnan(utc := seconds - _offsets(cells))
    stamps = pa.array(np.round(np.nan_to_num(utc) * 1e6).astype(np.int64), pa.timestamp("us", zone))
    return np.where(unzoned, seconds, from_timestamps(stamps))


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
        seconds[unix] = to_microseconds(values[unix] / per_second)
    if (wrong := np.isnan(seconds) & ~np.isnan(values) & (values != 99_991_231)).any():
        raise CellError(values[wrong][0].item(), "is not a date")
    return seconds


def from_parts(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Missing where a part is missing or out of its range."""
    valid = (year >= 1500) & (year < 2500) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    months = np.where(valid, (np.floor(year) - 1500) * 12 + month - 1, 0).astype(np.intp)
    return np.where(valid, take(_MONTH_STARTS, months) + (day - 1) * DAY, np.nan)


def as_datetimes(seconds: np.ndarray) -> np.ndarray:
    known = ~np.isnan(seconds)
    whole = np.where(known, seconds, 0).astype(np.int64).view("datetime64[s]")
    return np.where(known, whole, np.datetime64("NaT", "s"))


def date_text(seconds: float) -> str:
    whole, fraction = str(np.datetime64(round(seconds * 1e6), "us")).split(".")
    if fraction := fraction.rstrip("0"):
        return f"{whole}.{fraction}".replace("T", " ")
    return whole.replace("T00:00:00", "").replace("T", " ")


def to_microseconds(seconds: np.ndarray) -> np.ndarray:
    """Rounded, so that one instant is the same float however it was spelt."""
    whole = np.floor(seconds)
    return whole + np.round(seconds - whole, 6)


def plausible(seconds: np.ndarray) -> np.ndarray:
    return to_microseconds(_in_range(seconds))


def _in_range(seconds: np.ndarray) -> np.ndarray:
    return np.where((seconds > EARLIEST) & (seconds < LATEST), seconds, np.nan)
