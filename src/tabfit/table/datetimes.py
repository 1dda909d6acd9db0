"""Which columns make up a point in time."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from tabfit.reading.dates import DAY, parse_dates
from tabfit.reading.parser import PART_RANGES
from tabfit.reading.schema import DatetimeSpec
from tabfit.reading.text import CellError, name_words, unused_name
from tabfit.table.kinds import Finding, part_named

CLOCK_NAMES = {"time", "time of day", "clock", "uhrzeit", "zeit", "local time", "time utc"}


def find_moments(
    findings: dict[str, Finding], chosen: Collection[str | None], taken: Collection[str]
) -> list[DatetimeSpec]:
    """One for each date column, joined with a time column; or one from year, month and day."""
    parts: dict[Any, str] = {}
    for name, finding in findings.items():
        if name not in chosen and (part := _part(finding)):
            parts.setdefault(part, name)
    date_columns = [name for name, finding in findings.items() if finding.column.kind == "date"]
    if date_columns:
        if len(date_columns) > 1 or "hour" not in parts or _has_clock(findings[date_columns[0]]):
            return [DatetimeSpec(name=name, parts={"date": name}) for name in date_columns]
        clock = {own: parts[own] for own in ("hour", "minute") if own in parts}
        parts = {"date": date_columns[0]} | clock
    elif not parts.keys() >= {"year", "month"}:
        return []
    elif "day" not in parts:
        parts.pop("hour", None)
    if "hour" not in parts:
        parts.pop("minute", None)

    name = unused_name("+".join(parts.values()), taken, "+")
    for part, own in parts.items():
        column = findings[own].column
        column.kind = "date" if part == "date" else "number"
        column.reason = f"part of the date {name}"
    return [DatetimeSpec(name=name, parts=parts)]


def _part(finding: Finding) -> str | None:
    column, values = finding.column, finding.numbers
    part = part_named(column.name)
    if column.form == "clock":  # By name, as a sunrise or a lap time is no part of the row's date.
        is_clock = part == "hour" or " ".join(name_words(column.name)) in CLOCK_NAMES
        return "hour" if is_clock else None
    if column.form == "month name":
        return "month"
    if part is None or column.kind != "number" or values is None or (values % 1).any():
        return None
    low, high = PART_RANGES[part]
    # A slip among them is reported when the rows are typed.
    return part if np.mean((values >= low) & (values <= high)) > 0.99 else None


def _has_clock(finding: Finding) -> bool:
    if finding.numbers is not None:
        return bool((finding.numbers % 1).any() or finding.numbers.min() > 1e8)
    cells = finding.cells[:1000].cast(pa.string())
    for day_first in (lambda: True, lambda: False):
        try:
            return bool(np.nan_to_num(parse_dates(cells, day_first, ()) % DAY).any())
        except CellError:
            continue
    return False
