"""Finding where the table starts in a sheet of cells, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, takewhile
from typing import Literal

import numpy as np

from tabfit.errors import TabfitError, listing
from tabfit.reading.dates import looks_like_date
from tabfit.reading.durations import parse_clock, parse_duration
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


@dataclass(frozen=True)
class Layout:
    """Where a sheet's table starts, and what its columns are called."""

    names: list[str]
    first_row: int
    has_units_row: bool = False
    empty_columns: int = 0
    """At the right, and so far always empty: a row may leave them out."""


def find_layout(
    head: Sequence[Row], reading: ReadingSettings, expected: Expected, where: str
) -> Layout:
    """The layout that `head`, the first rows, shows."""
    filled = [index for index, row in enumerate(head) if _filled(row) and not is_remark(row)]
    if not filled:
        raise TabfitError(f"{where} is empty.")
    check_limit("columns", max(map(len, head)), MAX_COLUMNS, where)
    kinds = {index: [cell_kind(cell) for cell in head[index]] for index in filled}
    header = None
    if reading.header is not False:
        header = _row_naming(head, expected)
        if header is None:
            header = _header_row(head, kinds, reading)
    if header is None:
        return _without_header(head, _wide_rows(head, filled), reading, where)

    below = [index for index in filled if index > header]
    used = max(_extent(head[header]), _usual_extent([head[index] for index in below]))
    has_units = len(below) > 1 and _is_units_row(
        head[below[0]], [kinds[i] for i in below], expected
    )
    cells = head[header][:used]
    if reading.columns and _repeated(cells) and len(reading.columns) == used:
        cells = reading.columns
    elif (
        header - 1 in kinds
        and _extent(head[header - 1]) > 1
        and _needs_both(head[header - 1], cells)
    ):
        cells = _joined_names(_padded(head[header - 1], used), _padded(cells, used))
    elif has_units and _needs_both(["", *head[below[0]][1:]], cells):
        cells, has_units = _joined_names(cells, _padded(head[below[0]], len(cells))), False
        header = below.pop(0)
    advice = f" Rename one, or name all {used} columns with data.columns=[a,b,...]."
    names = _names(cells, where, advice)
    rows = [head[index] for index in below[has_units:] if len(head[index]) >= len(names)]
    empty = max(0, len(names) - max(map(_extent, rows), default=len(names)))
    return Layout(names, (below[0] if has_units else header) + 1, has_units, empty)


def _padded(row: Row, width: int) -> list[str]:
    return [*row, *[""] * width][:width]


def _needs_both(other: Row, names: Row) -> bool:
    """Whether the row next to the names is needed to complete them, or to tell them apart."""
    gaps = (
        not name.strip() and bool(cell.strip()) for cell, name in zip(other, names, strict=False)
    )
    return _repeated(names) or any(gaps)


def _joined_names(upper: Row, lower: Row) -> list[str]:
    """One name for each column of a two-row header, whose groups reach to the right."""
    groups: Iterable[str] = accumulate(upper, lambda group, cell: cell.strip() or group)
    pairs = zip(groups, lower, strict=True)
    return [name if tidy(group) == tidy(name) else f"{group} {name}" for group, name in pairs]


def is_remark(row: Row) -> bool:
    """A comment or a Markdown fence on a line of its own."""
    return len(row) == 1 and row[0].startswith(("# ", "```"))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _extent(row: Row) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)


def _usual_extent(rows: Sequence[Row]) -> int:
    return Counter(map(_extent, rows)).most_common(1)[0][0] if rows else 0


def cell_kind(cell: str) -> Literal["blank", "value", "word"]:
    if fold(cell) in MISSING_VALUES:
        return "blank"
    is_time = parse_clock(cell) is not None or (":" in cell and parse_duration(cell) is not None)
    return "value" if is_time or parse_either_way(cell) or looks_like_date(cell) else "word"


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


def _header_row(
    head: Sequence[Row], kinds: Mapping[int, Sequence[str]], reading: ReadingSettings
) -> int | None:
    """The row with most words above the columns of values, or None if the data starts at once."""
    wide = _wide_rows(head, list(kinds))
    value_columns = _value_columns([kinds[index] for index in wide])
    if not value_columns:
        return wide[0]
    counts = {
        index: Counter(kind for at, kind in enumerate(kinds[index]) if at in value_columns)
        for index in wide
    }
    words = [counts[index]["word"] for index in wide]
    data = next((at for at in range(len(wide)) if not any(words[at : at + 4])), None)
    candidates = [index for index in wide[:data] if counts[index]["word"]]
    width = int(np.median([len(head[index]) for index in wide[len(wide) // 2 :]]))

    def merit(index: int) -> tuple[int, bool, int, bool]:
        after_gap = index > 0 and index - 1 not in kinds
        distinct = len({cell for cell in head[index] if cell.strip()})
        return counts[index]["word"], _extent(head[index]) <= width, distinct, after_gap

    target = getattr(reading, "target", None)
    if naming := [index for index in (wide[0], *candidates) if target in head[index]]:
        return max(naming, key=merit)
    if reading.header:
        return next((index for index in wide if _filled(head[index]) >= width - 1), wide[0])
    if not candidates:
        return None
    best = max(candidates, key=merit)
    # A stray word does not make a header of a row that has data above it.
    above = takewhile(
        lambda index: index in counts and counts[index]["value"] > 1, range(best)[::-1]
    )
    return None if len(list(above)) > (0 if counts[best]["value"] else 1) else best


def is_known(cell: str, expected: Expected) -> bool:
    """Whether the cell is a level that the model knows, in a column that keeps case or not."""
    keys = {category_key(cell), category_key(cell, keep_case=True)} - {""}
    return any(key in known for known in expected.values() for key in keys)


def _is_units_row(row: Row, kinds: Sequence[Sequence[str]], expected: Expected) -> bool:
    if {cell.strip().strip("-:") for cell in row} == {""}:  # Dashes, for no unit or as a rule.
        return True
    if any(is_known(cell, expected) for cell in row):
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


def _names(cells: Row, where: str, advice: str = "") -> list[str]:
    names = [tidy(cell) or f"column_{number}" for number, cell in enumerate(cells, start=1)]
    check_unique(names, where, advice)
    return names


def checked_names(names: Iterable[object], where: str) -> list[str]:
    """The column names of a format that states them."""
    return list(_checked_names(tuple(map(str, names)), where))


@lru_cache(maxsize=8)  # One row after another comes with the same names.
def _checked_names(names: Sequence[str], where: str) -> list[str]:
    check_limit("columns", len(names), MAX_COLUMNS, where)
    check_unique(tidied := list(map(tidy, names)), where)
    return tidied


def check_unique(names: Sequence[str], where: str, advice: str = "") -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise TabfitError(f"{where} has more than one column named {listing(repeated)}.{advice}")


def _repeated(cells: Row) -> bool:
    names = [name for name in map(tidy, cells) if name]
    return len(set(names)) < len(names)
