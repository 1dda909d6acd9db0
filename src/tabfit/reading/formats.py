"""Opening any supported input as a source of cells."""

import bz2
import gzip
import json
import lzma
import math
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from tabfit.errors import TabfitError, suggestion
from tabfit.reading.dates import looks_like_date
from tabfit.reading.delimited import DelimitedFile, Opener, open_text
from tabfit.reading.layout import HEAD_ROWS, Expected, Row, check_unique
from tabfit.reading.limits import MAX_COLUMNS, MAX_SPARSE_CELLS, batch_rows, check_limit
from tabfit.reading.source import Cells, Sheet, Source
from tabfit.reading.text import as_text, find_name, tidy
from tabfit.settings.schema import ReadingSettings


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name[-1] != "/" and "__MACOSX" not in name]
        if len(names) != 1:
            raise TabfitError(f"{path} holds {len(names)} files. Unpack the one with the table.")
        return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
    ".zst": partial(pa.input_stream, compression="zstd"),
}
DAMAGE = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def open_file(
    path: Path, reading: ReadingSettings, expected: Mapping[str, Collection[str]] = {}
) -> Source:
    if not path.is_file():
        raise TabfitError(f"There is no file {str(path)!r}.")
    name, suffix = str(path), path.suffix.lower()
    open_bytes: Opener = partial(DECOMPRESSORS.get(suffix, lambda own: own.open("rb")), path)
    if suffix in DECOMPRESSORS:
        suffix = Path(path.stem).suffix.lower()
    with naming_damage(name):
        if suffix in (".parquet", ".pq"):
            return ParquetFile(path)
        if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
            return Workbook(path, reading, expected)
        if suffix in (".jsonl", ".ndjson"):
            return Records(
                name, partial(_json_lines, open_text(open_bytes, reading.encoding, name), name)
            )
        source = DelimitedFile(name, open_bytes, reading, expected)
        source.least_rows = path.stat().st_size // (2 * source.longest_line)
        return source


@contextmanager
def naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, pa.ArrowInvalid, UnicodeError) as error:
        raise TabfitError(f"{name} is damaged, or not what its name says: {error}") from None


def _checked_names(names: Iterable[object], where: str) -> list[str]:
    tidied = [tidy(str(name)) for name in names]
    check_limit("columns", len(tidied), MAX_COLUMNS, where)
    check_unique(tidied, where)
    return tidied


def _as_texts(values: Iterable[object]) -> pa.StringArray:
    return pa.array([as_text(value) for value in values], pa.string())


def _simplified(cells: pa.Array) -> pa.Array:
    """Only text, numbers and timestamps go on from here."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _simplified(cells.dictionary_decode())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_timestamp(kind):
        return cells
    if pa.types.is_date(kind):
        return cells.cast(pa.timestamp("s"))
    if pa.types.is_decimal(kind):
        return cells.cast(pa.float64())
    if pa.types.is_duration(kind):
        return pa.array(cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    with suppress(pa.ArrowException):
        return cells.cast(pa.string())
    return _as_texts(cells.to_pylist())


def as_frame(X: Any) -> pd.DataFrame:
    """Any table in memory as a new DataFrame whose rows are numbered from 0.

    A dict of scalars is one row, as is a Series labelled by names. Dates in the index become a
    column. An array's columns stay a RangeIndex, which tells that they match by position.
    """
    if isinstance(X, pd.Series):
        is_row = X.index.inferred_type == "string" and not _holds_dates(X.index)
        X = [dict(X)] if is_row else X.to_frame()
    elif isinstance(X, Mapping) and all(map(pd.api.types.is_scalar, X.values())):
        X = [X]
    elif hasattr(X, "toarray"):  # SciPy's sparse matrices.
        check_limit("cells", math.prod(X.shape), MAX_SPARSE_CELLS, "The sparse matrix")
        X = X.toarray()
    elif hasattr(X, "collect_schema") and hasattr(X, "collect"):  # A polars LazyFrame.
        X = X.collect()
    if (
        hasattr(X, "__arrow_c_stream__")
        and hasattr(X, "schema")
        and not isinstance(X, pd.DataFrame)
    ):
        X = pa.table(X).to_pandas(types_mapper=pd.ArrowDtype)
    try:
        frame = pd.DataFrame(X if isinstance(X, Iterable) else np.asarray(X))
    except (TypeError, ValueError) as error:
        raise TabfitError(f"A {type(X).__name__} like this one is not a table: {error}") from None
    return _with_dated_index(frame)


def _holds_dates(index: pd.Index) -> bool:
    if index.inferred_type == "string":
        return all(looks_like_date(label) and not label.isdecimal() for label in index[:20])
    return index.inferred_type in ("datetime64", "datetime", "date", "period")


def _with_dated_index(frame: pd.DataFrame) -> pd.DataFrame:
    """The dates of the index as a column, and the named levels beside them, such as a shop."""
    levels = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
    frame = frame.reset_index(drop=True)
    for level in levels if len(frame) and any(map(_holds_dates, levels)) else ():
        name = "date" if level.name is None and _holds_dates(level) else level.name
        if name is not None and name not in frame.columns:
            frame.insert(frame.shape[1], name, level)
    return frame


class Frame(Source):
    def __init__(self, frame: pd.DataFrame) -> None:
        super().__init__("The table")
        self._frame = frame
        self.columns = _checked_names(frame.columns.tolist(), self.name)

    @property
    def declared_categories(self) -> frozenset[str]:  # type: ignore[override]
        kinds = zip(self.columns, self._frame.dtypes, strict=True)
        return frozenset(name for name, kind in kinds if isinstance(kind, pd.CategoricalDtype))

    def batches(self) -> Iterator[Cells]:
        size = batch_rows(len(self.columns))
        for start in range(0, len(self._frame), size):
            part = self._frame if len(self._frame) <= size else self._frame[start : start + size]
            arrays = (self._array(series) for _, series in part.items())
            yield dict(zip(self.columns, arrays, strict=True))

    @staticmethod
    def _array(series: pd.Series) -> pa.Array:
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiu":
            return pa.array(series.to_numpy())
        if isinstance(series.dtype, pd.PeriodDtype):
            series = series.dt.start_time
        with suppress(pa.ArrowException, OverflowError, TypeError):
            cells = pa.array(series.array, from_pandas=True)
            return _simplified(cells.combine_chunks() if hasattr(cells, "chunks") else cells)
        return _as_texts(series.astype(object).where(series.notna(), None))


class ParquetFile(Source):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path
        schema = pyarrow.parquet.read_schema(path)
        self.least_rows = pyarrow.parquet.read_metadata(path).num_rows
        self._stored = [name for name in schema.names if not name.startswith("__index_level_")]
        self.columns = _checked_names(self._stored, self.name)

    def batches(self) -> Iterator[Cells]:
        with pyarrow.parquet.ParquetFile(self._path) as file:
            for batch in file.iter_batches(batch_rows(len(self.columns)), columns=self._stored):
                yield dict(zip(self.columns, map(_simplified, batch.columns), strict=True))


class Records(Source):
    """One JSON object a row. A key that a row lacks is a missing cell."""

    def __init__(self, name: str, records: Callable[[], Iterable[Mapping[str, object]]]) -> None:
        super().__init__(name)
        self._records = records
        self._keys = list({key: None for record in records() for key in record})
        self.columns = _checked_names(self._keys, name)

    def batches(self) -> Iterator[Cells]:
        records = iter(self._records())
        while batch := list(islice(records, batch_rows(len(self.columns)) // 4 + 1)):
            arrays = (_as_texts(record.get(key) for record in batch) for key in self._keys)
            yield dict(zip(self.columns, arrays, strict=True))


def _json_lines(open_lines: Callable[[], IO[str]], name: str) -> Iterator[Mapping[str, object]]:
    with open_lines() as lines:
        for number, line in enumerate(lines, start=1):
            if line.strip():
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError):
                    record = None
                if not isinstance(record, dict):
                    raise TabfitError(f"{name}, line {number} is not a JSON object.")
                yield record


class Workbook(Sheet):
    place = "row"

    def __init__(self, path: Path, reading: ReadingSettings, expected: Expected) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        super().__init__(str(path))
        try:
            with CalamineWorkbook.from_path(path) as book:
                sheets = {
                    name: book.get_sheet_by_name(name, load_merged_cells=False)
                    for name in book.sheet_names
                }
        except CalamineError as error:
            raise TabfitError(f"{path} is damaged, or not a workbook: {error}") from None
        filled = [name for name, sheet in sheets.items() if sheet.height] or list(sheets)
        chosen = find_name(reading.sheet, list(sheets)) if reading.sheet else None
        if chosen is None and (reading.sheet or len(filled) > 1):
            raise TabfitError(
                f"Choose a sheet of {path} with data.sheet. "
                f"{suggestion(reading.sheet or '', filled)}"
            )
        self._sheet = sheets[chosen or filled[0]]
        self.find_table(list(islice(self.rows(), HEAD_ROWS)), reading, expected)

    def rows(self) -> Iterator[tuple[int, Row]]:
        if self._sheet.start:
            margin = self._sheet.start[1]
            cells: Sequence[Sequence[object]] = self._sheet.to_python(skip_empty_area=False)
            for number, row in enumerate(cells, start=1):
                yield number, [as_text(cell) for cell in row[margin:]]
