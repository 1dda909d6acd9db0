"""Finding the table in a sheet of cells: its header, and the rows that are not data."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfit.errors import TabfitError, listing
from tabfit.reading.dates import looks_like_date, parse_clock
from tabfit.reading.limits import MAX_COLUMNS, check_limit
from tabfit.reading.numbers import parse_either_way
from tabfit.reading.text import MISSING_VALUES, category_key, fold, name_key, tidy
from tabfit.settings.schema import ReadingSettings

Row = Sequence[str]
# The columns that a model looks for, each with the categories that it knows.
Expected = Mapping[str, Collection[str]]
HEAD_ROWS = 80

_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[%°/€$£].*|units?|[kcmµμ]?[mglswv]h?[23]?|[hk]?pa|t|h|min|pp[mb]|pcs|lbs?|ft|eur|usd"
)
_TOTAL = r"(?i)^\s*((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|合计|合計)\s*:?\s*$|\stotal:?\s*$"


@dataclass(frozen=True)
class Layout:
    names: list[str]
    first_row: int
    has_units_row: bool = False


def find_layout(
    head: Sequence[Row], reading: ReadingSettings, expected: Expected, where: str
) -> Layout:
    """`head` is the first rows."""
    filled = [index for index, row in enumerate(head) if _filled(row) and not is_remark(row)]
    if not filled:
        raise TabfitError(f"{where} is empty.")
    check_limit("columns", max(map(len, head)), MAX_COLUMNS, where)
    kinds = {index: [_kind(cell) for cell in head[index]] for index in filled}
    header = None
    if reading.header is not False:
        header = _row_naming(head, expected)
        if header is None:
            names_target = getattr(reading, "target", None) in head[_wide_rows(head, filled)[0]]
            header = _header_row(head, kinds, force=bool(reading.header) or names_target)
    if header is None:
        return _without_header(head, _wide_rows(head, filled), reading, where)

    below = [index for index in filled if index > header]
    used = max(_extent(head[header]), _usual_extent([head[index] for index in below]))
    names = _names(head[header][:used], where)
    kinds_below = [kinds[index] for index in below]
    if len(below) > 1 and _is_units_row(head[below[0]], kinds_below, expected):
        return Layout(names, below[0] + 1, has_units_row=True)
    return Layout(names, header + 1)


def is_remark(row: Row) -> bool:
    """A comment or a Markdown fence on a line of its own."""
    return len(row) == 1 and row[0].startswith(("# ", "```"))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _extent(row: Row) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)


def _usual_extent(rows: Sequence[Row]) -> int:
    return Counter(map(_extent, rows)).most_common(1)[0][0] if rows else 0


def _kind(cell: str) -> str:
    if fold(cell) in MISSING_VALUES:
        return "blank"
    is_value = parse_either_way(cell) or looks_like_date(cell) or parse_clock(cell) is not None
    return "value" if is_value else "word"


def _value_columns(kinds: Sequence[Sequence[str]]) -> set[int]:
    """Columns of numbers or dates, judged by the later rows, which are surely data."""
    later = kinds[len(kinds) // 2 :]
    votes = Counter((column, kind) for row in later for column, kind in enumerate(row))
    return {column for column, _ in votes if votes[column, "value"] > votes[column, "word"]}


def _wide_rows(head: Sequence[Row], filled: Sequence[int]) -> list[int]:
    """The rows that are not titles or notes."""
    usual = np.median([_filled(head[index]) for index in filled[len(filled) // 2 :]])
    return [index for index in filled if _filled(head[index]) > usual / 2]


def _row_naming(head: Sequence[Row], expected: Collection[str]) -> int | None:
    keys = {name_key(name) for name in expected}
    hits = [len(keys.intersection(map(name_key, row))) for row in head] if keys else [0]
    return hits.index(max(hits)) if max(hits) > len(keys) / 2 else None


def _header_row(head: Sequence[Row], kinds: dict[int, list[str]], force: bool) -> int | None:
    """The row with most words above the columns of values, or None if the data starts at once."""
    wide = _wide_rows(head, list(kinds))
    value_columns = _value_columns([kinds[index] for index in wide])
    words = {
        index: sum(kind == "word" for at, kind in enumerate(kinds[index]) if at in value_columns)
        for index in wide
    }
    if not value_columns:
        return wide[0]
    data = next((at for at in range(len(wide)) if not any(map(words.get, wide[at : at + 4]))), None)
    candidates = [index for index in wide[:data] if words[index]]
    if not candidates:
        return wide[0] if force else None

    def merit(index: int) -> tuple[int, int, bool]:
        after_gap = index > 0 and index - 1 not in kinds
        return words[index], len({cell for cell in head[index] if cell.strip()}), after_gap

    return max(candidates, key=merit)


def _is_known(cell: str, expected: Expected) -> bool:
    return bool(key := category_key(cell)) and any(key in known for known in expected.values())


def _is_units_row(row: Row, kinds: Sequence[Sequence[str]], expected: Expected) -> bool:
    if {cell.strip().strip("-:") for cell in row} == {""}:  # Dashes, for no unit or as a rule.
        return True
    if any(_is_known(cell, expected) for cell in row):
        return False
    columns = [column for column in _value_columns(kinds) if column < len(row)]
    words = [fold(row[column]) for column in columns if kinds[0][column] == "word"]
    if not words or any(kinds[0][column] == "value" for column in columns):
        return False
    return len(words) > 1 or bool(_UNIT.fullmatch(words[0]))


def _without_header(
    head: Sequence[Row], rows: Sequence[int], reading: ReadingSettings, where: str
) -> Layout:
    width = max(_extent(head[index]) for index in rows)
    if reading.columns:
        if not width <= len(reading.columns) <= max(len(head[index]) for index in rows):
            raise TabfitError(
                f"{where} has no header and {width} columns, but data.columns names "
                f"{len(reading.columns)}."
            )
        return Layout(_names(reading.columns, "data.columns"), rows[0])
    if reading.header is False:
        return Layout(_names([""] * width, where), rows[0])
    raise TabfitError(
        f"{where} seems to have no header: it starts with {listing(head[rows[0]], 4)}. Name its "
        f"{width} columns with data.columns=[a,b,...], or set data.header=false for column_1, "
        "column_2, ... If those are the names, set data.header=true."
    )


def _names(cells: Row, where: str) -> list[str]:
    names = [tidy(cell) or f"column_{number}" for number, cell in enumerate(cells, start=1)]
    check_unique(names, where)
    return names


def check_unique(names: Sequence[str], where: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise TabfitError(f"{where} has more than one column named {listing(repeated)}.")


def blank_rows(cells: pa.Table) -> np.ndarray:
    rows = np.arange(len(cells))
    for column in cells.columns:
        rows = rows[_blank(column if len(rows) == len(cells) else column.take(rows))]
        if not len(rows):
            break
    return rows


def total_rows(cells: pa.Table, is_last_batch: bool, expected: Expected) -> np.ndarray:
    """Rows whose label says "total" and always stands apart, since Total can be a real category."""
    found = np.zeros(len(cells), dtype=bool)
    for column in cells.columns[:2]:
        labels = column.unique()
        for label in labels.filter(pc.match_substring_regex(labels, _TOTAL)).to_pylist():
            if not _is_known(label, expected):
                found |= _if_apart(cells, pc.equal(column, label).to_numpy(), is_last_batch)
    return np.flatnonzero(found)


def _if_apart(cells: pa.Table, labelled: np.ndarray, is_last_batch: bool) -> np.ndarray:
    """The labelled rows, if that is just the last row, or each has a gap that others lack."""
    apart = np.zeros(len(cells), dtype=bool)
    apart[-1] = is_last_batch and labelled.sum() == 1
    for column in cells.columns:
        if not (blank := _blank(column))[~labelled].any():
            apart |= blank
    return labelled & (apart[labelled].all() and not labelled.all())


def _blank(column: pa.ChunkedArray) -> np.ndarray:
    return pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
