"""Whether a column holds numbers, dates or categories, judged on a sample of its cells."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfit.reading import dates
from tabfit.reading.numbers import SIGN, parse_either_way, plain_numbers
from tabfit.reading.schema import Column, Kind
from tabfit.reading.text import MISSING_VALUES, CellError, fold, name_words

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


@dataclass
class Finding:
    column: Column
    cells: pa.Array
    numbers: np.ndarray | None = None


def part_named(name: str) -> str | None:
    words = " ".join(name_words(name))
    return next((part for part, names in PART_NAMES.items() if words in names), None)


def find_kind(name: str, cells: pa.Array, missing: Collection[str], given: Kind | None) -> Finding:
    def found(kind: Kind | None, reason: str, **details: object) -> Finding:
        column = Column(name=name, kind=given or kind, role="feature", reason=reason)
        return Finding(column.model_copy(update=details), cells)

    if pa.types.is_timestamp(cells.type):
        return found("date", "dates")
    if cells.type != pa.string():
        return _as_numbers(found("number", "numbers"), cells.to_numpy(zero_copy_only=False), given)
    if (plain := plain_numbers(cells, ".")) is not None:
        padded = pc.any(pc.match_substring_regex(cells, r"^0\d+$")).as_py()
        if padded and not given and not part_named(name):
            return found("category", "codes with leading zeros")
        return _as_numbers(found("number", "numbers"), plain, given)

    texts = _distinct_texts(cells, missing)
    if not texts:
        return found(None, "empty")
    numbers = {text: number for text in texts if (number := parse_either_way(text))}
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
            if unit:
                marked = (number.value for number in numbers.values() if number.unit == unit)
                finding.column.is_fraction = any(0 < abs(value) <= 1 for value in marked)
            return finding
        if len(numbers) > 20 and (len(units) < 3 or units[""]):  # Else codes, like seat 11C.
            return found("number", "numbers", unit=unit * (units[""] == 0))
    if _mostly(texts, dates.looks_like_date):
        return found("date", "dates")
    if _mostly(texts, lambda text: dates.parse_clock(text) is not None and not text.isdecimal()):
        return found("number", "times of day, as hours", form="clock")
    if part_named(name) == "month" and all(text.rstrip(".") in dates.MONTHS for text in texts):
        return found("category", "month names", form="month name")
    return found("category", "text")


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
        column.kind, column.reason = given, "empty"
        return finding
    column.is_fraction = bool((np.abs(values) <= 1).all())
    words = name_words(column.name)
    if not given and DATE_WORDS.intersection(words) and _are_dates(values):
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
