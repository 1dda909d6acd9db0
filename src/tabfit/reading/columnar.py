"""Formats whose columns have types: Parquet and Feather, and Arrow's types as cells."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tabfit.reading.layout import checked_names
from tabfit.reading.limits import BATCH_BYTES, batch_rows, check_unpacked, most_unpacked
from tabfit.reading.source import Cells, Source, as_cells
from tabfit.reading.text import FEW_CELLS, as_text, unused_name

# Text is unpacked this many rows at a time, since its size is known only afterwards.
TEXT_ROWS = 1024


def as_texts(values: Iterable[object]) -> pa.StringArray:
    return pa.array([as_text(value) for value in values], pa.string())


def simplified(cells: pa.Array) -> pa.Array:
    """The cells as text, numbers, timestamps or durations: the types that the parser takes."""
    kind, types = cells.type, pa.types
    if isinstance(cells, pa.LargeStringArray) and len(cells) <= FEW_CELLS:
        return pa.array(cells.to_pylist(), pa.string())
    if types.is_dictionary(kind):
        return simplified(cells.dictionary).take(cells.indices)
    kept = (types.is_integer, types.is_floating, types.is_timestamp, types.is_duration)
    if any(is_kind(kind) for is_kind in kept):
        return cells
    if types.is_date(kind):
        return cells.cast(pa.timestamp("s"))
    if types.is_decimal(kind):  # A direct cast makes 0.7000000000000001 of 0.7.
        return cells.cast(pa.string()).cast(pa.float64())
    with suppress(pa.ArrowException):
        return cells.cast(pa.string())
    return as_texts(cells.to_pylist())


class ColumnarFile(Source):
    """A file with an Arrow schema, and perhaps pandas' notes on what its columns were."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        super().__init__(str(path))
        self._path, self._bytes = path, path.stat().st_size
        described = (schema.pandas_metadata or {}).get("columns", [])
        self._periods = {
            column["field_name"]: column["numpy_type"]
            for column in described
            if str(column.get("numpy_type")).startswith("period[")
        }
        names = {}
        for field in schema:
            if not field.name.startswith("__index_level_"):
                names[field.name] = field.name
            elif pa.types.is_temporal(field.type) or field.name in self._periods:
                names[field.name] = unused_name("date", [*schema.names, *names.values()])
        checked_names(schema.names, self.name)
        self.columns = checked_names(names.values(), self.name)
        self._names = dict(zip(names, self.columns, strict=True))
        categories = (c.get("field_name") for c in described if c["pandas_type"] == "categorical")
        self.declared_categories = frozenset(self._names[c] for c in categories if c in names)

    def _pieces(self) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    def batches(self) -> Iterator[Cells]:
        unpacked = 0
        for table in self._tables():
            size = sum(_text_bytes(chunk) for column in table.columns for chunk in column.chunks)
            check_unpacked(unpacked := unpacked + size, self._bytes, self.name)
            step = min(math.ceil(len(table) / (1 + size // BATCH_BYTES)), self._batch_rows)
            for start in range(0, len(table), step):
                cells = as_cells(table.slice(start, step))
                yield {name: self._cells(key, cells[key]) for key, name in self._names.items()}

    @property
    def _batch_rows(self) -> int:
        return batch_rows(len(self.columns))

    def _tables(self) -> Iterator[pa.Table]:
        """The pieces, gathered until they fill a batch."""
        pieces: list[pa.RecordBatch] = []
        rows = size = 0
        for piece in filter(len, self._pieces()):
            if pieces and (rows + len(piece) > self._batch_rows or size > BATCH_BYTES):
                yield pa.Table.from_batches(pieces)
                pieces, rows, size = [], 0, 0
            pieces.append(piece)
            rows, size = rows + len(piece), size + piece.get_total_buffer_size()
        if pieces:
            yield pa.Table.from_batches(pieces)

    def _cells(self, key: str, cells: pa.Array) -> pa.Array:
        if key not in self._periods:
            return simplified(cells)
        ordinals = getattr(cells, "storage", cells).fill_null(pd.NaT.value).to_numpy()
        return pa.array(pd.arrays.PeriodArray(ordinals, dtype=self._periods[key]).to_timestamp())


def _text_bytes(cells: pa.Array) -> int:
    """The room that text takes once every repeat of it is written out."""
    if pa.types.is_dictionary(cells.type):
        levels = simplified(cells.dictionary)
        if levels.type == pa.string():
            return pc.sum(pc.binary_length(levels).take(cells.indices)).as_py() or 0
    return 0 if pa.types.is_primitive(cells.type) else cells.nbytes


class ParquetFile(ColumnarFile):
    def __init__(self, path: Path) -> None:
        with _open_parquet(path) as file:
            super().__init__(path, file.schema_arrow)
            self.least_rows = file.metadata.num_rows

    def _pieces(self) -> Iterator[pa.RecordBatch]:
        with _open_parquet(self._path) as file:
            rows = self._batch_rows
            if longest := _longest_text(file):
                rows = int(np.clip(most_unpacked(self._bytes) // longest, 1, min(rows, TEXT_ROWS)))
            yield from file.iter_batches(rows, use_threads=not longest)


def _open_parquet(path: Path) -> pq.ParquetFile:
    # In nanoseconds, the default, Spark's 9999-12-31 overflows into the year 1816.
    return pq.ParquetFile(path, coerce_int96_timestamp_unit="us")


def _longest_text(file: pq.ParquetFile) -> int:
    """A bound on the text of one row: no cell is longer than the chunk that holds it."""
    texts = [at for at, column in enumerate(file.schema) if "BYTE_ARRAY" in column.physical_type]
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    sizes = (sum(group.column(at).total_uncompressed_size for at in texts) for group in groups)
    return max(sizes, default=0)


class FeatherFile(ColumnarFile):
    def __init__(self, path: Path) -> None:
        with pa.OSFile(str(path)) as file:
            super().__init__(path, pa.ipc.open_file(file).schema)

    def _pieces(self) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(self._path)) as file:
            reader = pa.ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))
