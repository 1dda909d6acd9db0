"""Which of a table's dates is its time axis, rather than a fact about each row's subject.

A sale or a reading happens at its date, and new rows will have later ones. A birth date or a year
built describes someone or something, and new rows will have dates like the old ones.
"""

import re
from collections.abc import Iterator
from enum import IntEnum

import numpy as np
import pandas as pd

from tabfit.reading.dates import DAY, YEAR
from tabfit.reading.rows import Rows
from tabfit.reading.text import name_words
from tabfit.table.table import Table

JUDGED_ROWS = 50_000
MOST_IDS = 30
# Shuffled events seldom span more; births and buildings seldom less.
LONGEST_SPAN = 20 * YEAR

_SUBJECT_DATE = re.compile(
    r"birth|geburt|naissance|nacimiento|baujahr|eintritt|\b(dob|bday|born|sign(ed)? ?up|since|seit"
    r"|regist\w+|enrol\w+|join\w*|hir(e|ed|ing)|onboard\w*|built|construct\w+|renovat\w+"
    r"|found(ed|ing)|establish\w+|incorporat\w+|manufactur\w+|expir\w+|graduat\w+"
    r"|account (creat|open)\w+)(date)?\b"
)
_EVENT_DATE = re.compile(
    r"kauf|bestell|\b(sales?|sold|order\w*|purchase\w*|transaction|invoice|trade|visit|event|trip"
    r"|pickup|departure|measure\w*|observ\w+|reading|record(ed)?|sampl\w+|report\w*)(date)?\b"
)
_PLAIN_DATE = re.compile(
    r"((date|datetime|time|timestamp|stamp|ts|ds|dt|t|day|week|month|quarter|year|period|hour|hr"
    r"|minute|utc|local|datum|zeit|tag|monat|jahr|fecha|data) ?)+"
)
_SUBJECT_ID = re.compile(
    r"\b(customer|client|user|member|patient|employee|person|student|subject|account|player)"
)


class Evidence(IntEnum):
    """How surely a date is the time axis."""

    NONE = 0
    PLAUSIBLE = 1
    NAMED = 2
    ORDERED = 3
    ORDERED_AND_NAMED = 4


def time_axes(table: Table, names: list[str]) -> list[str]:
    """Those of the datetimes with most evidence of being the time axis, if any has some."""
    if not names:
        return []
    rows = _first_rows(table)
    evidence = {name: _evidence(name, rows, table) for name in names}
    best = max(evidence.values())
    return [name for name in names if evidence[name] == best > Evidence.NONE]


def _first_rows(table: Table) -> Rows:
    """Adjacent rows, since their order is evidence."""
    batches: list[Rows] = []
    for rows in table.batches():
        batches.append(rows.take(np.arange(min(len(rows), JUDGED_ROWS))))
        if sum(map(len, batches)) >= JUDGED_ROWS:
            break
    return Rows.join(batches)


def _evidence(name: str, rows: Rows, table: Table) -> Evidence:
    words = " ".join(name_words(name))
    known = ~np.isnan(rows.values[name])
    times = rows.values[name][known]
    days, counts = np.unique(times // DAY, return_counts=True)
    steps, gaps = np.sign(np.diff(times)), np.diff(days)
    is_ordered = abs(steps.sum()) >= 0.6 * np.abs(steps).sum()
    is_dense = len(gaps) < 2 or np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.15) >= 0.7
    is_series = is_dense and np.mean(counts == np.median(counts)) >= 0.7
    is_event = bool(_EVENT_DATE.search(words))
    is_named = is_event or bool(_PLAIN_DATE.fullmatch(words))
    in_order = Evidence.ORDERED_AND_NAMED if is_named else Evidence.ORDERED
    shuffled = Evidence.NAMED if is_named else Evidence.PLAUSIBLE

    if _SUBJECT_DATE.search(words):  # But a row for each day in turn counts sign-ups or births.
        return Evidence.PLAUSIBLE if is_series and is_ordered else Evidence.NONE
    if is_series or is_event:
        return in_order if is_ordered else shuffled
    ids = {column: codes[known] for column, codes in _repeated_ids(rows, table)}
    if any(_indexes_series(codes, times) for codes in ids.values()):
        return in_order
    for column, codes in ids.items():
        # An order's lines share its date too, so a plain name and the file's order both count.
        is_subject = _names_subject(column) or not (is_named or is_ordered)
        if is_subject and _is_constant_within(codes, times):
            return Evidence.NONE
    if is_ordered:
        return in_order
    if np.ptp(np.quantile(times, [0.01, 0.99])) > LONGEST_SPAN:
        return Evidence.NONE
    rows_are_subjects = any(_names_subject(c.name) for c in table.schema.with_role("left out"))
    return shuffled if is_named or (is_dense and not rows_are_subjects) else Evidence.NONE


def _names_subject(name: str) -> bool:
    return bool(_SUBJECT_ID.search(" ".join(name_words(name))))


def _repeated_ids(rows: Rows, table: Table) -> Iterator[tuple[str, np.ndarray]]:
    """The first columns of categories or whole numbers whose values repeat, as codes."""
    for name in table.schema.possible_ids[:MOST_IDS]:
        levels = rows.levels.get(name)
        values = levels.codes if levels else rows.values[name]
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        if 1 < len(distinct) <= len(rows) / 2 and not (distinct % 1).any():
            yield name, codes


def _count_pairs(codes: np.ndarray, times: np.ndarray) -> int:
    dates, distinct = pd.factorize(times)
    return len(pd.unique(codes.astype(np.int64) * len(distinct) + dates))


def _indexes_series(codes: np.ndarray, times: np.ndarray) -> bool:
    """Whether no id has a date twice, though chance would give that often: a panel."""
    by_chance = np.square(np.bincount(codes) - 1.0).sum() / 2 / len(pd.unique(times))
    return by_chance >= 10 and _count_pairs(codes, times) == len(times)


def _is_constant_within(codes: np.ndarray, times: np.ndarray) -> bool:
    count = len(pd.unique(codes))
    return count >= 10 and _count_pairs(codes, times) <= 1.02 * count
