"""The rows among or below a sheet's data that are not data: blanks, totals and notes."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfit.reading.layout import Expected, Row, cell_kind, is_known
from tabfit.reading.text import fold, holds

_TOTAL = r"(?i)^\s*((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|合计|合計)\s*:?\s*$|\stotal:?\s*$"
_TOTAL_LETTERS = (b"t", b"T", b"m", b"M", "合".encode())  # Each such word has one.
_STATISTIC = re.compile(
    r"((overall|column|weighted) )?(averages?|avg|mean|median|count|(min|max)(imum)?|std|st ?dev|sd"
    r"|standard deviation|durchschnitt|mittelwert|moyenne|promedio|[øσ∅∑])\.?:?( (of|over|\().*)?"
)
_NOTE = re.compile(r"[*©†]|\(\d+ rows?\b|(data )?(sources?|notes?|quellen?|fuente|footnotes?) ?:")
FOOT_ROWS = 50


def is_note(row: Row, is_apart: bool = False) -> bool:
    """Whether a row that does not fit the table is prose, such as `Source: own survey`.

    `is_apart` says that a blank line precedes it.
    """
    cells = [fold(cell) for cell in row if cell.strip()]
    if not cells or (cell_kind(cells[0]) != "word" and not _NOTE.match(cells[0])):
        return False
    is_prose = _NOTE.match(cells[0]) or _is_summary(cells[0]) or len(cells[0].split()) > 2
    return bool(is_prose or is_apart or len(cells) == 1)


def footer_rows(cells: pa.Table, expected: Expected) -> int:
    """How many of the last rows are notes, totals or statistics, each with a label of its own."""
    labels = []
    for at in range(len(cells))[: -FOOT_ROWS - 1 : -1]:
        row = [column[at].as_py() for column in cells.columns]
        summaries = [place for place, cell in enumerate(row[:2]) if _is_summary(cell)]
        place = (summaries or [place for place, cell in enumerate(row) if cell.strip()] or [0])[0]
        label = row[place]
        # With one column, or rows that are alike, a lone phrase is data.
        is_lone = sum(map(bool, map(str.strip, row))) == 1 and re.search("[ :]", label.strip())
        is_prose = _NOTE.match(fold(label)) or (
            is_lone and cell_kind(label) == "word" and _others_are_full(cells, place)
        )
        is_repeated = pc.equal(cells[place], label).combine_chunks().true_count > 1
        if not (summaries or is_prose) or is_repeated or is_known(label, expected):
            break
        labels.append(fold(label))
    # Max may be a person and SD a state; a table's only row is no summary.
    return (
        0 if labels in (["max"], ["min"], ["sd"]) or len(labels) == len(cells) == 1 else len(labels)
    )


def _is_summary(cell: str) -> bool:
    return bool(_STATISTIC.fullmatch(fold(cell)) or re.search(_TOTAL, cell))


def _others_are_full(cells: pa.Table, place: int) -> bool:
    first = cells.slice(0, 20).columns
    return any(_blank(column).mean() < 0.5 for at, column in enumerate(first) if at != place)


def blank_rows(cells: pa.Table) -> np.ndarray:
    rows = np.arange(len(cells))
    for column in cells.columns:
        rows = rows[_blank(column if len(rows) == len(cells) else column.take(rows))]
        if not len(rows):
            break
    return rows


def total_rows(cells: pa.Table, expected: Expected) -> np.ndarray:
    """Rows whose label says "total" and always stands apart, since Total can be a real category."""
    found = np.zeros(len(cells), dtype=bool)
    for column in cells.columns[:2]:
        if not any(holds(chunk, *_TOTAL_LETTERS) for chunk in column.chunks):
            continue
        labels = column.unique()
        for label in labels.filter(pc.match_substring_regex(labels, _TOTAL)).to_pylist():
            if not is_known(label, expected):
                found |= _if_apart(cells, pc.equal(column, label).to_numpy())
    return np.flatnonzero(found)


def _if_apart(cells: pa.Table, labelled: np.ndarray) -> np.ndarray:
    """The labelled rows, if each has a gap that the others lack."""
    apart = np.zeros(len(cells), dtype=bool)
    for column in cells.columns:
        if not (blank := _blank(column))[~labelled].any():
            apart |= blank
    return labelled & (apart[labelled].all() and not labelled.all())


def _blank(column: pa.ChunkedArray) -> np.ndarray:
    return pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
