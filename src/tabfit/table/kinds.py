"""Whether a column holds numbers, dates or categories, judged on a sample of its cells."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfit.errors import listing
from tabfit.reading import dates
from tabfit.reading.durations import from_timedeltas, parse_clock, parse_duration
from tabfit.reading.numbers import SIGN, parse_either_way, plain_numbers
from tabfit.reading.parser import parse_time
from tabfit.reading.schema import Column, Kind
from tabfit.reading.text import (
    MISSING_VALUES,
    TRUTH_VALUES,
    CellError,
    category_key,
    fold,
    name_words,
)

PART_NAMES = {
    "year": {"year", "yr", "jahr", "año", "année"},
    "month": {"month", "mon", "mo", "mnth", "monat", "mes", "mois"},
    "day": {"day", "dom", "day of month", "dayofmonth", "tag", "día", "jour"},
    "hour": {"hour", "hr", "hour of day", "stunde", "hora", "heure"},
    "minute": {"minute"},
}
CODE_WORDS = {"id", "zip", "zipcode", "postcode", "postal", "plz", "code", "sku"}
DATE_WORDS = {"date", "datetime", "timestamp", "datum", "fecha"}
JUDGED_TEXTS = 2000
# A rarer spelling is a slip: in cells, and as a share of its category's.
FEWEST_CELLS, LEAST_SHARE = 3, 0.1
# Hours and minutes, or minutes and seconds.
_PAIR = re.compile(r"-?\d+:\d\d")


@dataclass
class Finding:
    """A column as judged so far, with the cells that it was judged on."""

    column: Column
    cells: pa.Array
    numbers: np.ndarray | None = None
    is_empty: bool = False


def part_named(name: str) -> str | None:
    words = " ".join(name_words(name))
    return next((part for part, names in PART_NAMES.items() if words in names), None)


def find_kind(name: str, cells: pa.Array, missing: Collection[str], given: Kind | None) -> Finding:
    def found(kind: Kind | None, reason: str, **details: object) -> Finding:
        column = Column(name=name, kind=given or kind, role="feature", reason=reason)
        return Finding(column.model_copy(update={"first_year": dates.FIRST_YEAR} | details), cells)

    if pa.types.is_timestamp(cells.type):
        return found("date", "dates", first_year=dates.find_first_year(cells))
    if pa.types.is_duration(cells.type):
        hours = from_timedeltas(cells) / dates.HOUR
        form: str | None = "m:ss" if rough_size(hours) < 1 else "h:mm"
        return _as_numbers(found("number", "durations, as hours", form=form), hours, given)
    if cells.type != pa.string():
        return _as_numbers(found("number", "numbers"), cells.to_numpy(zero_copy_only=False), given)
    if (plain := plain_numbers(cells, ".")) is not None:
        padded = pc.any(pc.match_substring_regex(cells, r"^0\d+$")).as_py()
        if padded and not given and not part_named(name):
            return found("category", "codes with leading zeros")
        return _as_numbers(found("number", "numbers"), plain, given)

    texts = _distinct_texts(cells, missing)
    if not texts:
        return replace(found(None, "empty"), is_empty=True)
    numbers = {text: number for text in texts if (number := parse_either_way(text))}
    if len(numbers) <= len(texts) / 2 and (form := _form_of_times(texts)):
        reason = "times of day" if form == "clock" else f"durations ({form})"
        finding = found("number", f"{reason}, as hours", form=form)
        seconds = np.array([parse_time(finding.column, text) for text in texts], dtype=float)
        return _as_numbers(finding, seconds / dates.HOUR, given)
    if given == "number" or _mostly(texts, numbers.__contains__):
        units = Counter(numbers[text].unit for text in numbers)
        unit = max(
            units, key=lambda unit: units[unit] * (100 if SIGN.fullmatch(unit) else 1), default=""
        )
        # A bare 900 beside 5k is not 900k: only signs may be left off some cells.
        if SIGN.fullmatch(unit) or len(units) == 1 or units[""] > len(numbers) * 0.8:
            if any(re.fullmatch(r"0\d+", text) for text in numbers) and not (
                given or part_named(name)
            ):
                return found("category", "codes with leading zeros")
            values = np.repeat([n.value for n in numbers.values()], [texts[t] for t in numbers])
            finding = found("number", f"numbers in {unit}" if unit else "numbers", unit=unit)
            finding = _as_numbers(finding, values, given)
            if unit == "%":
                marked = [number.value for number in numbers.values() if number.unit == unit]
                finding.column.size = rough_size(np.array(marked) / 100)
                finding.column.reason = "percentages, as shares"
            return finding
        if len(numbers) > 20 and (len(units) < 3 or units[""]):  # Else codes, like seat 11C.
            return found("number", "numbers", unit=unit * (units[""] == 0))
    if _mostly(texts, dates.looks_like_date):
        return found("date", "dates", first_year=dates.find_first_year(cells))
    if part_named(name) == "month" and all(text.rstrip(".") in dates.MONTHS for text in texts):
        return found("category", "month names", form="month name")
    return found("category", "labels")


def _form_of_times(texts: Mapping[str, int]) -> str | None:
    """Whether the cells are times of day or durations and, if durations, what `44:46` means."""

    def is_clock(text: str) -> bool:
        return parse_clock(text) is not None and not text.isdecimal()

    if not any(re.search(r"\d", text) for text in islice(texts, 20)):
        return None
    if _mostly(texts, lambda text: parse_duration(text) is not None):
        lengths = {text: length for text in texts if (length := parse_duration(text))}
        pairs = [length for text, length in lengths.items() if _PAIR.fullmatch(text)]
        exact = [length for text, length in lengths.items() if not _PAIR.fullmatch(text)]
        # Beside 1:02:03, 44:46 is minutes: as hours it would be out of all proportion.
        if exact and pairs and np.median(np.abs(pairs)) > 8 * np.median(np.abs(exact)):
            return "m:ss"
        if any(re.fullmatch(r"\d+:\d\d[.,]\d+", text) for text in lengths):
            return "m:ss"
        if not _mostly(texts, is_clock):
            return "h:mm" if pairs or rough_size(np.array(exact)) >= dates.HOUR else "m:ss"
    return "clock" if _mostly(texts, is_clock) else None


def rough_size(values: np.ndarray) -> float:
    """What nine in ten of the values stay below, to one digit."""
    sizes = np.sort(np.abs(values[np.isfinite(values) & (values != 0)]))
    return float(f"{sizes[len(sizes) * 9 // 10]:.0e}") if len(sizes) else 0


def _distinct_texts(cells: pa.StringArray, missing: Collection[str]) -> dict[str, int]:
    counts = cells.drop_null().value_counts()[:JUDGED_TEXTS]
    texts: Counter[str] = Counter()
    for text, count in zip(counts.field(0).to_pylist(), counts.field(1).to_pylist(), strict=True):
        if (key := fold(text)) not in MISSING_VALUES and key not in missing:
            texts[key] += count
    return texts


def _mostly(texts: Mapping[str, int], fits: Callable[[str], bool]) -> bool:
    """Whether the cells that do not fit are slips, to be reported, rather than categories."""
    strays = [count for text, count in texts.items() if not fits(text)]
    cells, stray_cells = sum(texts.values()), sum(strays)
    few_cells = stray_cells <= max(2, cells * 0.05) and stray_cells <= cells / 2
    few_spellings = len(strays) <= max(5, len(texts) / 10) and len(texts) > 25
    return len(strays) < len(texts) and (few_cells or few_spellings)


def _as_numbers(finding: Finding, values: np.ndarray, given: Kind | None) -> Finding:
    column, values = finding.column, values[np.isfinite(values)].astype(np.float64)
    finding.numbers = values
    if not len(values):
        column.kind, column.reason, finding.is_empty = given, "empty", True
        return finding
    column.is_fraction = bool((np.abs(values) <= 1).all())
    column.size = rough_size(values)
    words = name_words(column.name) if column.form == "plain" else []
    is_named_as_date = DATE_WORDS.intersection(words) or part_named(column.name) == "day"
    if not given and is_named_as_date and _are_dates(values):
        column.kind, column.reason = "date", "numbers that spell dates"
    elif not given and CODE_WORDS.intersection(words[-1:]) and not (values % 1).any():
        column.kind, column.reason = "category", "whole numbers, named as a code"
    return finding


def _are_dates(values: np.ndarray) -> bool:
    try:
        dates.from_numbers(values)
    except CellError:
        return False
    return bool(values.min() >= 10_000)


def settle_case(finding: Finding) -> str | None:
    """Keep letter case for short codes like `AA`, `Aa`, `aa`. Else a note, if it merges any."""
    column, spellings = finding.column, _usual_spellings(finding.cells)
    merged = [ways for key, ways in spellings.items() if len(ways) > 1 and key not in TRUTH_VALUES]
    if not merged:
        return None
    if len(spellings) == 1 and len(merged[0][0]) <= 2:
        column.keeps_case, column.reason = True, "codes that differ only in letter case"
        return None
    return (
        f"{listing(merged[0])} in {column.name!r} count as one category. If letter case tells "
        "them apart, name the column in data.keep_case."
    )


def _usual_spellings(cells: pa.Array) -> dict[str, list[str]]:
    if cells.type != pa.string():
        return {}
    by_key: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for entry in cells.drop_null().value_counts()[:JUDGED_TEXTS].to_pylist():
        if spelling := category_key(entry["values"], keep_case=True):
            by_key[spelling.casefold()][spelling] += entry["counts"]
    return {key: _frequent(counts) for key, counts in by_key.items()}


def _frequent(counts: Counter[str]) -> list[str]:
    least = max(FEWEST_CELLS, LEAST_SHARE * counts.total())
    return [spelling for spelling, count in counts.items() if count >= least]
