"""What every kind of input offers: named columns of untyped cells, a batch at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tabfit.errors import TabfitError, counted
from tabfit.reading.footers import FOOT_ROWS, blank_rows, footer_rows, is_note, total_rows
from tabfit.reading.layout import Expected, Row, find_layout, is_remark
from tabfit.reading.limits import batch_rows
from tabfit.reading.schema import Kind
from tabfit.reading.text import fold
from tabfit.settings.schema import ReadingSettings

# Columns by name: text, or the numbers, timestamps and durations of a format that has them.
Cells = dict[str, pa.Array]
# The columns that are parsed, each with its kind unless it is written in a special form.
Wanted = Mapping[str, Kind | None]


class Source:
    """An open table. `notes` gathers what the user should hear about how it was read."""

    name: str
    columns: list[str]
    separator: str | None = None
    least_rows = 0
    """As far as can be told without reading them, so that too many are refused at once."""
    declared_categories: frozenset[str] = frozenset()
    stores_shares = False
    """Whether a cell that is shown as 12% holds 0.12."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.notes: dict[str, str] = {}

    @property
    def parts(self) -> list["Source"]:
        """The files that it consists of, each of which may have been saved another way."""
        return [self]

    def batches(self) -> Iterator[Cells]:
        """From the start, however often it is called."""
        raise NotImplementedError

    def pending_batches(self, kinds: Wanted) -> Iterator[Callable[[], Cells]]:
        """For each batch, the rest of the work of reading it, which another thread may do.

        Only the columns of `kinds` are sure to be there. To spare a conversion, a number's cells
        may be a NumPy array, and a category's any type of Arrow's.
        """
        return (cells.copy for cells in self.batches())

    def numbered_cells(self, column: str) -> Iterator[tuple[str, object]]:
        cells = chain.from_iterable(batch[column].to_pylist() for batch in self.batches())
        return ((f"row {number}", cell) for number, cell in enumerate(cells, start=1))

    def cell_error(self, column: str, value: object, problem: str) -> TabfitError:
        """An error that says where `value` first stands. Only errors pay for the search."""
        wanted = fold(str(value))
        places = (
            f", {place}"
            for place, cell in self.numbered_cells(column)
            if (text := fold(str(cell))) == wanted or cell == value or wanted in text.split()
        )
        shown = value[:60] if isinstance(value, str) else value
        return TabfitError(f"{self.name}{next(places, '')}, column {column!r}: {shown!r} {problem}")


class Sheet(Source):
    """Rows of text that a person may have framed with titles, units and totals."""

    place = "line"

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Every row from the top, with the number that an editor shows beside it."""
        raise NotImplementedError

    def find_table(
        self, head: Sequence[tuple[int, Row]], reading: ReadingSettings, expected: Expected
    ) -> None:
        layout = find_layout([row for _, row in head], reading, expected, self.name)
        self._expected = expected
        self.columns, self.first_row = layout.names, layout.first_row
        self._least_cells = len(layout.names) - layout.empty_columns
        if layout.has_units_row:
            number = head[layout.first_row - 1][0]
            self.notes["units"] = f"Skipped {self.place} {number}: it holds units, not data."

    def batches(self) -> Iterator[Cells]:
        totals = 0
        tables: Iterable[Any] = chain(self._tables_without_blanks(), [None])
        for table, following in pairwise(tables):
            if following is None and (count := footer_rows(table, self._expected)):
                label = next(cell for c in table.columns if (cell := c[-count].as_py().strip()))
                self.notes["footer"] = (
                    f"Skipped {counted(count, 'row')} of totals or notes below the table, from "
                    f"{label[:40]!r} on."
                )
                table = table.slice(0, len(table) - count)
            rows = total_rows(table, self._expected)
            if totals := totals + len(rows):
                self.notes["totals"] = f"Skipped {counted(totals, 'row')} of totals."
            if len(table):
                yield as_cells(_without(table, rows))

    def _tables_without_blanks(self) -> Iterator[pa.Table]:
        for table in self.tables():
            blank = blank_rows(table)
            # Whoever pastes the answers beside the input must know if they have moved up.
            if self._expected and len(blank) and blank[0] < len(table) - len(blank):
                self.notes["blank"] = "Skipped empty rows between others; they get no prediction."
            if len(blank) < len(table):
                yield _without(table, blank)

    def tables(self, skip: int = 0) -> Iterator[pa.Table]:
        rows = self._fitted(islice(self._body(), skip, None))
        while batch := list(islice(rows, batch_rows(len(self.columns)) // 4 + 1)):
            columns = [pa.array(column, pa.string()) for column in zip(*batch, strict=True)]
            yield pa.table(columns, names=self.columns)

    def numbered_cells(self, column: str) -> Iterator[tuple[str, object]]:
        at = self.columns.index(column)
        return ((f"{self.place} {n}", row[at]) for n, row in self._body() if at < len(row))

    def _body(self) -> Iterable[tuple[int, Row]]:
        return ((n, row) for n, row in islice(self.rows(), self.first_row, None) if row)

    def _fitted(self, rows: Iterable[tuple[int, Row]]) -> Iterator[Row]:
        """Each row at the header's width. Only notes below the table may have another."""
        width, note, previous = len(self.columns), None, math.inf
        for number, row in rows:
            is_apart, previous = number > previous + 1, number
            if len(row) == width and not note:
                yield row
            elif is_remark(row) or not "".join(row).strip():
                yield [""] * width
            elif len(row) >= self._least_cells and not "".join(row[width:]).strip():
                if note and not is_note(row):
                    raise self._ragged(*note)
                yield [*row, *[""] * (width - len(row))][:width]
            elif is_note(row, is_apart or bool(note)) and (
                not note or number < note[0] + FOOT_ROWS
            ):
                note = note or (number, row)
                self.notes.setdefault("notes", f"Skipped the notes from {self.place} {number} on.")
            else:
                raise self._ragged(*(note or (number, row)))

    def _ragged(self, number: int, row: Row) -> TabfitError:
        width = len(self.columns)
        surplus = next((f" (surplus: {cell!r})" for cell in row[width:] if cell.strip()), "")
        return TabfitError(
            f"{self.name}, {self.place} {number} has {counted(len(row), 'value')}{surplus}, but "
            f"the header has {width}. Correct or remove it; a value that holds the separator needs "
            "quotes."
        )


def as_cells(table: pa.Table) -> Cells:
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def _without(table: pa.Table, rows: np.ndarray) -> pa.Table:
    return table.take(np.delete(np.arange(len(table)), rows)) if len(rows) else table
