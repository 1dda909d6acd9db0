"""Giving each column of a table its role."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfit.errors import TabfitError, listing
from tabfit.reading.formats import naming_damage
from tabfit.reading.schema import Column, Kind, Schema
from tabfit.reading.source import Source
from tabfit.reading.text import fold, name_words, require_name
from tabfit.settings.schema import DataSettings
from tabfit.table.datetimes import find_moments
from tabfit.table.kinds import Finding, find_kind, part_named
from tabfit.table.letter_case import settle_case

SAMPLE_CELLS = 50_000
ID_WORDS = {"id", "no", "nr", "number", "index", "key", "row", "unnamed"}


def decide_roles(source: Source, data: DataSettings, helpers: Collection[str] = ()) -> Schema:
    """`helpers` are columns that the split or the lags read, even if they are no features."""

    def named(name: str | None, setting: str) -> str | None:
        return name and require_name(name, source.columns, setting)

    target, weight = named(data.target, "data.target"), named(data.weight, "data.weight")
    dropped = {named(name, "data.drop") for name in data.drop}
    cased = {named(name, "data.keep_case") for name in data.keep_case}
    chosen = {named(name, "data.roles"): kind for name, kind in data.roles.items()}
    given: dict[str | None, Kind] = dict.fromkeys(source.declared_categories, "category")
    given |= chosen | {target: "number", weight: "number"}
    with naming_damage(source.name):
        findings = _findings(source, data, given)

    for name, finding in findings.items():
        column = finding.column
        if name in (target, weight):
            _require_numbers(finding, source)
            column.role = "target" if name == target else "weight"
        elif name in dropped or column.kind is None:
            _leave_out(column, "named in data.drop" if name in dropped else "empty")
        elif name in chosen:
            column.reason = "set in data.roles"
        elif reason := _identifier(finding):
            _leave_out(column, reason)
        column.keeps_case = name in cased
        if column.label == "category" and name not in cased and (note := settle_case(finding)):
            source.notes.setdefault("case", note)

    columns = [finding.column for finding in findings.values()]
    if not any(column.role == "feature" for column in columns):
        for column in columns:
            if column.reason == "a row counter":
                column.role, column.reason = "feature", "counts the rows, but is the only feature"
    for column in columns:
        if column.role == "left out" and column.kind and column.name in helpers:
            column.role = "helper"
    free = {name: one for name, one in findings.items() if one.column.role in ("feature", "helper")}
    return Schema(
        columns=columns,
        moments=find_moments(free, chosen, taken=source.columns),
        missing=data.missing,
        headerless_names=data.columns,
        separator=source.separator,
    )


def _findings(
    source: Source, data: DataSettings, given: dict[str | None, Kind]
) -> dict[str, Finding]:
    """Each column is judged by the first batch in which it is not empty."""
    missing = {fold(text) for text in data.missing}
    findings: dict[str, Finding] = {}
    unsettled = source.columns
    for batch in source.batches():
        for name in unsettled:
            finding = find_kind(name, batch[name][:SAMPLE_CELLS], missing, given.get(name))
            if finding.column.reason == "empty":
                finding = find_kind(name, batch[name], missing, given.get(name))
            findings[name] = finding
        if not (unsettled := [n for n in unsettled if findings[n].column.reason == "empty"]):
            break
    if not findings:
        raise TabfitError(f"{source.name} has no rows of data.")
    return findings


def _leave_out(column: Column, reason: str) -> None:
    column.role, column.reason = "left out", reason


def _require_numbers(finding: Finding, source: Source) -> None:
    if finding.numbers is None or not len(finding.numbers):
        examples = listing(str(cell) for cell in finding.cells.unique()[:3].to_pylist())
        found = "is empty" if finding.column.reason == "empty" else f"holds {examples}"
        raise TabfitError(
            f"{source.name}: column {finding.column.name!r} must hold numbers, but {found}. "
            "tabfit predicts numbers, not classes."
        )


def _identifier(finding: Finding) -> str | None:
    """Why the column says nothing about new rows, if so."""
    column, values = finding.column, finding.numbers
    if column.kind == "category":
        cells = finding.cells.cast(pa.string()).drop_null()
        cells = cells.filter(pc.not_equal(cells, ""))
        distinct = len(cells.unique()) / max(1, len(cells))
        if len(cells) < 10 or distinct <= 0.5:
            return None
        if pc.mean(pc.count_substring(pc.utf8_trim_whitespace(cells), " ")).as_py() >= 1.5:
            return "free text"
        return "an id: nearly every row has its own" if distinct >= 0.95 else None
    if column.kind != "number" or values is None or len(values) < 10 or (values % 1).any():
        return None
    distinct_values = np.unique(values)
    in_order = len(values) >= 50 or (np.diff(values) == 1).all()
    first, last = distinct_values[0], distinct_values[-1]
    counts_up = first in (0, 1) and last - first + 1 == len(values) == len(distinct_values)
    if counts_up and in_order and not part_named(column.name):
        return "a row counter"
    words = name_words(column.name)
    if len(distinct_values) >= 0.99 * len(values) and ID_WORDS.intersection(words[-1:]):
        return "a row counter" if (np.diff(values) == 1).all() else "an id: each row has its own"
    return None
