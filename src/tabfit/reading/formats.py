"""Opening any supported input as a source of cells."""

import bz2
import gzip
import io
import json
import lzma
import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd
import pyarrow as pa

from tabfit.errors import TabfitError
from tabfit.reading.columnar import FeatherFile, ParquetFile, as_texts, simplified
from tabfit.reading.dates import looks_like_date
from tabfit.reading.delimited import DelimitedFile, open_text, read_lines
from tabfit.reading.layout import checked_names
from tabfit.reading.limits import (
    MAX_COLUMNS,
    MAX_JSON_CHARACTERS,
    MAX_SPARSE_CELLS,
    Unpacking,
    batch_rows,
    check_limit,
)
from tabfit.reading.source import Cells, Source
from tabfit.reading.text import name_key
from tabfit.reading.workbook import Workbook
from tabfit.settings.schema import ReadingSettings


def _open_zip(file: IO[bytes]) -> IO[bytes]:
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if name[-1] != "/" and "__MACOSX" not in name]
        if len(names) != 1:
            raise TabfitError(
                f"{file.name} holds {len(names)} files. Unpack the one with the table."
            )
        return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
    ".zst": partial(pa.input_stream, compression="zstd"),
}
DAMAGE = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, ParseError, UnicodeError)
# What other tools save tables as, by how the file starts or by its suffix.
UNREAD_FORMATS: dict[str, tuple[bytes | str, ...]] = {
    "a SQLite database": (b"SQLite format 3", ".sqlite", ".sqlite3"),
    "a database": (".db", ".duckdb", ".mdb", ".accdb", ".dbf"),
    "a file of Python objects": (".pkl", ".pickle", ".npy", ".npz"),
    "an HDF5 file": (b"\x89HDF",),
    "a file of a statistics program": (".dta", ".sav", ".sas7bdat", ".rds", ".rdata", ".mat"),
    "in a format that tabfit does not read": (b"FEA1", ".arrows", ".avro", ".orc"),
}


def open_file(
    path: Path, reading: ReadingSettings, expected: Mapping[str, Collection[str]] = {}
) -> Source:
    """The table in a file. `expected` has the columns that a model looks for, with their levels."""
    if not path.is_file():
        raise TabfitError(f"There is no file {str(path)!r}.")
    name, suffix = str(path), path.suffix.lower()
    open_bytes = partial(_open_bytes, path, DECOMPRESSORS.get(suffix))
    with path.open("rb") as file:
        start = file.read(16)
    if suffix in DECOMPRESSORS:
        suffix = Path(path.stem).suffix.lower()
    for kind, signs in UNREAD_FORMATS.items():
        if any(start.startswith(s) if isinstance(s, bytes) else s == suffix for s in signs):
            raise TabfitError(f"{name} is {kind}. Export the table as CSV or Parquet.")
    with naming_damage(name):
        if suffix in (".parquet", ".pq") or start.startswith(b"PAR1\x15"):
            return ParquetFile(path)
        if suffix == ".feather" or start.startswith(b"ARROW1\0"):
            return FeatherFile(path)
        if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
            return Workbook(path, reading, expected)
        if suffix in (".jsonl", ".ndjson", ".json"):
            open_lines = open_text(open_bytes, reading.encoding, name)
            return Records(name, partial(_json_records, open_lines, name))
        source = DelimitedFile(name, open_bytes, reading, expected)
        source.least_rows = path.stat().st_size // (2 * source.longest_line)
        return source


def _open_bytes(path: Path, decompress: Callable[[IO[bytes]], IO[bytes]] | None) -> IO[bytes]:
    if decompress is None:
        return path.open("rb")
    with ExitStack() as on_failure:
        file = on_failure.enter_context(path.open("rb"))
        stream = Unpacking(decompress(file), file, str(path))
        on_failure.pop_all()
    return io.BufferedReader(stream, 1 << 16)


@contextmanager
def naming_damage(name: str) -> Iterator[None]:
    """Turn a decoder's error into a message."""
    try:
        yield
    except (*DAMAGE, pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None):  # The system's, such as a full disk.
            raise
        raise TabfitError(f"{name} is damaged, or not what its name says: {error}") from None


def as_frame(X: Any) -> pd.DataFrame:
    """Any table in memory as a new DataFrame whose rows are numbered from 0.

    A dict of scalars is one row, as is a Series labelled by names. Dates in the index become a
    column. An array's columns stay a RangeIndex, which tells that they match by position.
    """
    if isinstance(X, pd.Series):
        is_row = X.index.inferred_type == "string" and not _holds_dates(X.index)
        X = [dict(X)] if is_row else X.to_frame()
    elif hasattr(X, "toarray"):  # SciPy's sparse matrices, one of which is also a Mapping.
        check_limit("cells", math.prod(X.shape), MAX_SPARSE_CELLS, "The sparse matrix")
        X = X.toarray()
    elif isinstance(X, Mapping) and all(map(pd.api.types.is_scalar, X.values())):
        X = [X]
    elif isinstance(X, list) and X and all(isinstance(row, Mapping) for row in X):
        names = _column_of_key(X)
        X = [{names[key]: value for key, value in row.items()} for row in X]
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
    """A DataFrame, whose index is not read: see `as_frame`."""

    def __init__(self, frame: pd.DataFrame) -> None:
        super().__init__("The table")
        self._frame = frame
        self.columns = checked_names(frame.columns.tolist(), self.name)

    @property
    def declared_categories(self) -> frozenset[str]:  # type: ignore[override]
        kinds = zip(self.columns, self._frame.dtypes, strict=True)
        return frozenset(name for name, kind in kinds if _is_categorical(kind))

    def batches(self) -> Iterator[Cells]:
        frame, size = self._frame, batch_rows(len(self.columns))
        for start in range(0, len(frame), size):
            part = frame if len(frame) <= size else frame.iloc[start : start + size]
            arrays = (_series_cells(series) for _, series in part.items())
            yield dict(zip(self.columns, arrays, strict=True))


def _is_categorical(kind: object) -> bool:
    if isinstance(kind, pd.ArrowDtype):
        return pa.types.is_dictionary(kind.pyarrow_dtype)
    return isinstance(kind, pd.CategoricalDtype)


def _series_cells(series: pd.Series) -> pa.Array:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiu":
        return pa.array(series.to_numpy())
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.start_time
    with suppress(pa.ArrowException, OverflowError, TypeError):
        cells = pa.array(series.array, from_pandas=True)
        # Arrow would move times of several zones into the first one's.
        is_zoned = series.dtype == object and pa.types.is_timestamp(cells.type)
        if not is_zoned or len({str(getattr(time, "tzinfo", "")) for time in series.dropna()}) == 1:
            return simplified(cells.combine_chunks() if hasattr(cells, "chunks") else cells)
    return as_texts(series.astype(object).where(series.notna(), None))


class Records(Source):
    """One JSON object a row. A key that a row lacks is a missing cell."""

    def __init__(self, name: str, records: Callable[[], Iterable[Mapping[str, object]]]) -> None:
        super().__init__(name)
        self._records, self._names = records, _column_of_key(records(), name)
        self._keys = list(dict.fromkeys(self._names.values()))
        self.columns = checked_names(self._keys, name)

    def batches(self) -> Iterator[Cells]:
        records = iter(self._records())
        if len(self._keys) < len(self._names):
            records = ({self._names[key]: row[key] for key in row} for row in records)
        while batch := list(islice(records, batch_rows(len(self.columns)) // 4 + 1)):
            arrays = (as_texts(record.get(key) for record in batch) for key in self._keys)
            yield dict(zip(self.columns, arrays, strict=True))


def _column_of_key(records: Iterable[Mapping[Any, Any]], where: str = "The table") -> dict:
    """Each key with its column. Spellings of one name share one, unless a record has both."""
    names: dict[Any, str] = {}
    apart: set[str] = set()
    previous = None
    for record in records:
        if record.keys() != previous:
            previous = record.keys()
            names |= {key: name_key(str(key)) for key in record if key not in names}
            check_limit("columns", len(names), MAX_COLUMNS, where)
            counts = Counter(names[key] for key in record)
            apart.update(name for name, count in counts.items() if count > 1)
    first = {name: key for key, name in reversed(names.items())}
    return {key: key if name in apart else first[name] for key, name in names.items()}


def _json_records(open_lines: Callable[[], IO[str]], name: str) -> Iterator[Mapping[str, object]]:
    """The objects of JSON Lines, or of one JSON array."""
    with open_lines() as text:
        is_array = (start := text.read(100)).lstrip().startswith("[")
        whole = start + text.read(MAX_JSON_CHARACTERS) if is_array else ""
    check_limit("characters in one JSON array", len(whole), MAX_JSON_CHARACTERS, name)
    for number, line in enumerate([whole] if is_array else read_lines(open_lines, name), start=1):
        try:
            content = json.loads(line) if line.strip() else []
        except (ValueError, RecursionError) as error:
            number, content = getattr(error, "lineno", 1) if is_array else number, None
        for record in content if isinstance(content, list) else [content]:
            if not isinstance(record, dict):
                raise TabfitError(
                    f"{name}, line {number} is not a JSON object. tabfit reads one object on each "
                    "line, or one array of objects."
                )
            yield record
