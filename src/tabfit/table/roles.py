"""Giving each column of a table its role, and joining those that make up a point in time."""

from collections.abc import Collection
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfit.errors import TabfitError, listing
from tabfit.reading.dates import DAY, parse_dates
from tabfit.reading.formats import naming_damage
from tabfit.reading.parser import PART_RANGES
from tabfit.reading.schema import Column, DatetimeSpec, Kind, Role, Schema
from tabfit.reading.source import Source
from tabfit.reading.text import (
    UNSPACED_LETTER,
    CellError,
    fold,
    name_words,
    require_name,
    unused_name,
)
from tabfit.settings.schema import DataSettings
from tabfit.table.kinds import Finding, find_kind, part_named, settle_case

SAMPLE_CELLS = 50_000
ID_WORDS = {"id", "no", "nr", "number", "index", "key", "row", "unnamed"}
CLOCK_NAMES = {"time", "time of day", "clock", "uhrzeit", "zeit", "local time", "time utc"}


class Identifier(Enum):
    """The ways in which a column says nothing about new rows, each with the reason shown."""

    COUNTER = "a row counter"
    NUMBER = "an id: each row has its own"
    CODE = "an id: nearly every row has its own"


def decide_roles(source: Source, data: DataSettings, helpers: Collection[str] = ()) -> Schema:
    """The schema of a source. `helpers` are read for the split or lags, even if no features."""

    def named(name: str | None, setting: str) -> str | None:
        return name and require_name(name, source.columns, setting)

    if not source.columns:
        raise TabfitError(f"{source.name} is empty.")
    special: dict[str | None, Role] = {}
    for role in ("exposure", "weight", "target"):
        if (name := named(getattr(data, role), f"data.{role}")) and name in special:
            raise TabfitError(f"{name!r} cannot be both data.{role} and data.{special[name]}.")
        special[name] = role
    dropped = {named(name, "data.drop") for name in data.drop}
    cased = {named(name, "data.keep_case") for name in data.keep_case}
    chosen = {named(name, "data.roles"): kind for name, kind in data.roles.items()}
    given: dict[str | None, Kind] = dict.fromkeys(source.declared_categories, "category")
    given |= chosen | dict.fromkeys(special, "number")
    with naming_damage(source.name):
        if len(source.parts) > 1:  # Dates that a later file has as serial numbers stay dates.
            first = _findings(source.parts[0], data, given, may_be_empty=True)
            given |= {name: "date" for name, found in first.items() if found.column.kind == "date"}
        findings = _findings(source, data, given)

    counters = []
    for name, finding in findings.items():
        column = finding.column
        identifier = None if name in special else _identifier(finding)
        is_text = name not in special and _is_free_text(finding)
        column.is_id = identifier is not None and not is_text
        if name in special:
            _require_numbers(finding, source)
            column.role = special[name]
        elif name in dropped or column.kind is None:
            _leave_out(column, "named in data.drop" if name in dropped else "empty")
        elif name in chosen:
            column.reason = "set in data.roles"
        elif is_text:
            column.kind, column.reason = "text", "free text"
        elif identifier:
            _leave_out(column, identifier.value)
            counters += [column] if identifier is Identifier.COUNTER else []
        column.keeps_case = name in cased
        is_category = column.role == "feature" and column.kind == "category"
        if is_category and name not in cased and (note := settle_case(finding)):
            source.notes.setdefault("case", note)

    columns = [finding.column for finding in findings.values()]
    if not any(column.role == "feature" for column in columns):
        for column in counters:
            column.role, column.reason = "feature", "counts the rows, but is the only feature"
    for column in columns:
        if column.role == "left out" and column.kind and column.name in helpers:
            column.role = "helper"
    free = {name: one for name, one in findings.items() if one.column.role in ("feature", "helper")}
    return Schema(
        columns=columns,
        datetimes=_find_datetimes(free, chosen, taken=source.columns),
        missing=data.missing,
        headerless_names=data.columns,
        separator=source.separator,
        version=2,
    )


def _findings(
    source: Source, data: DataSettings, given: dict[str | None, Kind], may_be_empty: bool = False
) -> dict[str, Finding]:
    """Each column is judged by the first batch in which it is not empty."""
    missing = {fold(text) for text in data.missing}
    findings: dict[str, Finding] = {}
    unsettled = source.columns
    for batch in source.batches():
        for name in unsettled:
            finding = find_kind(name, batch[name][:SAMPLE_CELLS], missing, given.get(name))
            if finding.is_empty:
                finding = find_kind(name, batch[name], missing, given.get(name))
            findings[name] = finding
        if not (unsettled := [n for n in unsettled if findings[n].is_empty]):
            break
    if not findings and not may_be_empty:
        raise TabfitError(f"{source.name} has no rows of data.")
    return findings


def _leave_out(column: Column, reason: str) -> None:
    column.role, column.reason = "left out", reason


def _require_numbers(finding: Finding, source: Source) -> None:
    if finding.numbers is None or not len(finding.numbers):
        examples = listing(str(cell) for cell in finding.cells.unique()[:3].to_pylist())
        found = "is empty" if finding.is_empty else f"holds {examples}"
        raise TabfitError(
            f"{source.name}: column {finding.column.name!r} must hold numbers, but {found}. "
            "tabfit predicts numbers, not classes."
        )


def _is_free_text(finding: Finding) -> bool:
    """Mostly distinct cells of several words. Where they repeat, they are a category."""
    if finding.column.kind != "category" or _distinct_share(finding) <= 0.5:
        return False
    cells = pc.utf8_trim_whitespace(_filled(finding))
    breaks, letters = (
        pc.mean(pc.count_substring_regex(cells, pattern)).as_py()
        for pattern in (r"[\s\pZ,;|]+", UNSPACED_LETTER)
    )
    return breaks >= 1.5 or letters >= 4


def _filled(finding: Finding) -> pa.Array:
    cells = finding.cells.cast(pa.string()).drop_null()
    return cells.filter(pc.not_equal(cells, ""))


def _distinct_share(finding: Finding) -> float:
    cells = _filled(finding)
    return len(cells.unique()) / len(cells) if len(cells) >= 10 else 0


def _identifier(finding: Finding) -> Identifier | None:
    column, values = finding.column, finding.numbers
    if column.kind == "category":
        is_code = _distinct_share(finding) >= 0.95 and not _is_free_text(finding)
        return Identifier.CODE if is_code else None
    is_plain = (column.kind, column.form, column.unit) == ("number", "plain", "")
    if not is_plain or values is None or len(values) < 10 or (values % 1).any():
        return None
    distinct_values = np.unique(values)
    in_order = len(values) >= 50 or (np.diff(values) == 1).all()
    first, last = distinct_values[0], distinct_values[-1]
    counts_up = first in (0, 1) and last - first + 1 == len(values) == len(distinct_values)
    if counts_up and in_order and not part_named(column.name):
        return Identifier.COUNTER
    words = name_words(column.name)
    if len(distinct_values) >= 0.99 * len(values) and ID_WORDS.intersection(words[-1:]):
        return Identifier.COUNTER if (np.diff(values) == 1).all() else Identifier.NUMBER
    return None


def _find_datetimes(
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
        clock = {part: parts[part] for part in ("hour", "minute") if part in parts}
        parts = {"date": date_columns[0]} | clock
    elif not parts.keys() >= {"year", "month"}:
        return []
    elif "day" not in parts:
        parts.pop("hour", None)
    if "hour" not in parts:
        parts.pop("minute", None)

    name = unused_name("+".join(parts.values()), taken, "+")
    for part, source in parts.items():
        column = findings[source].column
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
