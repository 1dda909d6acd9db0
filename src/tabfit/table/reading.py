"""How a source becomes a typed table."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabfit.errors import TabfitError, listing
from tabfit.reading.conventions import Conventions
from tabfit.reading.folders import open_test
from tabfit.reading.limits import MAX_ROWS, batch_rows, check_limit
from tabfit.reading.parser import ColumnParser
from tabfit.reading.rows import Rows
from tabfit.reading.schema import Column, Role, Schema
from tabfit.reading.source import Source
from tabfit.reading.text import tidy
from tabfit.sampling import subsample
from tabfit.settings.schema import DataSettings, ReadingSettings
from tabfit.table.identity import RowHasher
from tabfit.table.kinds import rough_size
from tabfit.table.roles import decide_roles
from tabfit.table.table import Table

READ_ROLES: tuple[Role, ...] = ("feature", "target", "weight", "exposure", "helper")


def read_table(
    source: Source,
    data: DataSettings,
    helpers: Collection[str] = (),
    file: Path | None = None,
    training_only: Collection[str] = (),
) -> Table:
    """Type every row, a batch at a time, into the Parquet `file` or into memory.

    The rows of `data.test_path` follow. They are read as rows to predict are, so they decide
    nothing, and they may lack the columns of `training_only`.
    """
    check_limit("rows", source.least_rows, MAX_ROWS, source.name)
    schema = decide_roles(source, data, helpers)
    as_read = schema.model_copy(deep=True)
    parser = ColumnParser(source, schema, data, schema.with_role(*READ_ROLES), is_fitting=True)
    seen: dict[str, set[object]] = {column.name: set() for column in schema.with_role("feature")}
    with ExitStack() as stack:
        writer = _TableWriter(file, stack)
        for rows in writer.add(parser, as_read, data):
            _note_values(seen, rows)
        first = writer.first
        _leave_out_constants(schema, seen, helpers)
        _remember_conventions(schema, parser.conventions, data)
        for column in schema.with_role(*READ_ROLES):
            _remember_spellings(column, parser.spellings.get(column.name, {}), first)
        for name, zones in parser.zones.items():
            schema.column(name).zone = zones.pop() if len(zones) == 1 else None
        notes = [*source.notes.values(), *_placeholder_notes(first, schema)]

        test_start = writer.count if data.test_path else None
        if test_start:
            needed = [c for c in schema.with_role(*READ_ROLES) if c.name not in training_only]
            optional = [schema.column(name) for name in parser.source_names]
            test = open_test(data, dict.fromkeys((column.name for column in needed), ()))
            reading = ReadingSettings()
            others = [column for column in optional if column not in needed]
            parser = ColumnParser(test, schema, reading, needed, extra=others)
            if not sum(map(len, writer.add(parser, as_read, reading))):
                raise TabfitError(f"{test.name} has no rows of data.")
            notes += [f"Test rows: {text}" for kind, text in test.notes.items() if kind != "blank"]
    identities = np.concatenate(writer.identities)
    content = file or writer.kept
    return Table(schema, writer.count, notes, content, identities, writer.files, test_start)


class _TableWriter:
    """Gathers typed rows in batches of a useful size, however small their files are."""

    def __init__(self, file: Path | None, stack: ExitStack) -> None:
        self._file, self._stack = file, stack
        self._writer: pq.ParquetWriter | None = None
        self.count, self.first = 0, Rows(0)
        self.kept: list[Rows] = []
        self.identities: list[np.ndarray] = []
        self.files: list[tuple[str, int]] = []

    def add(self, parser: ColumnParser, schema: Schema, reading: ReadingSettings) -> Iterator[Rows]:
        """Store the parser's rows, and yield them."""
        waiting: list[Rows] = []
        fewest, start = batch_rows(len(schema.columns)) // 4, self.count
        for part in parser.parts():
            hasher, before = RowHasher(part.source, schema, reading), self.count
            for cells, parsed in part.batches():
                waiting.append(rows := parsed.like(self.first) if len(self.first) else parsed)
                self.count += len(rows)
                check_limit("rows", self.count, MAX_ROWS, parser.source.name)
                self.identities.append(hasher(cells, rows))
                if self.count - start >= fewest:
                    yield self._store(Rows.join(waiting))
                    waiting, start = [], self.count
            self.files.append((part.source.name, self.count - before))
        if waiting:
            yield self._store(Rows.join(waiting))

    def _store(self, rows: Rows) -> Rows:
        self.first = self.first or rows
        if self._file is None:
            self.kept.append(rows)
            return rows
        batch = rows.to_arrow()
        self._writer = self._writer or self._stack.enter_context(
            _writer(self._file, batch.schema, list(rows.levels))
        )
        self._writer.write_table(batch)
        return rows


def remember_sizes(table: Table, is_training: np.ndarray) -> None:
    """Take each column's size again, now that it is known which rows a model may learn from."""
    first = next(table.batches())
    rows = subsample(np.flatnonzero(is_training[: len(first)]), 1000)
    for column in table.schema.with_role(*READ_ROLES):
        if column.kind == "number" and len(rows):
            column.size = rough_size(first.values[column.name][rows])


def _writer(file: Path, schema: pa.Schema, categories: list[str]) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        file, schema, compression="lz4", use_dictionary=categories, write_statistics=False
    )


def _remember_conventions(schema: Schema, found: Conventions, data: DataSettings) -> None:
    """Store the file's conventions, for a later file that does not prove its own."""
    marks = list(found.decimals.values())
    schema.decimal = data.decimal or max(marks, key=marks.count, default=None)
    schema.day_first = found.orders
    if data.day_first is not None:
        schema.day_first = {c.name: data.day_first for c in schema.columns if c.kind == "date"}


def _remember_spellings(column: Column, spellings: dict[str, str], first: Rows) -> None:
    column.spellings = {key: tidy(text) for key, text in spellings.items() if key and key != text}
    if column.kind == "number":
        values = np.nan_to_num(first.values[column.name])
        column.counts_thousands = bool(
            np.mean(np.abs(values) >= 100) >= 0.5 and not (values % 1).any()
        )


def _note_values(seen: dict[str, set[object]], rows: Rows) -> None:
    """Collect enough of each column's values to tell whether it has more than one."""
    for name, values in seen.items():
        if len(values) > 1:
            continue
        if name in rows.levels:
            values.update(rows.levels[name].counts())
        else:
            numbers = np.nan_to_num(rows.values[name], nan=np.inf, posinf=np.inf)
            values.update((numbers.min(), numbers.max()))


def _leave_out_constants(
    schema: Schema, seen: dict[str, set[object]], helpers: Collection[str]
) -> None:
    needed = {*schema.date_columns, *helpers}
    for column in schema.with_role("feature"):
        if len(seen[column.name]) == 1 and column.name not in needed:
            column.role, column.reason = "left out", "constant"


def _placeholder_notes(rows: Rows, schema: Schema) -> list[str]:
    """A note for each number, like -999, that seems to stand for "missing"."""
    suspects: dict[float, list[str]] = {}
    for column in schema.with_role("target", "feature"):
        values = rows.values[column.name] if column.kind == "number" else np.empty(0)
        values = values[~np.isnan(values)]
        for extreme in {values.min(), values.max()} if len(values) else ():
            if _is_round(extreme) and _is_frequent_and_apart(extreme, values):
                suspects.setdefault(extreme, []).append(column.name)
    return [
        f"{value:.0f} looks like a code for missing in {listing(names, 3)}. "
        f"If it is, set data.missing=[{value:.0f}]."
        for value, names in suspects.items()
    ]


def _is_round(value: float) -> bool:
    is_nines = set(f"{abs(value):.0f}") == {"9"} and abs(value) >= 99
    return not value % 1 and (is_nines or (value <= -100 and value % 100 == 0))


def _is_frequent_and_apart(extreme: float, values: np.ndarray) -> bool:
    rest = values[values != extreme]
    if not len(rest) or len(values) - len(rest) < max(3, 0.005 * len(values)):
        return False
    return bool(np.abs(rest - extreme).min() > 2 * rest.std() or extreme < 0 <= rest.min())
