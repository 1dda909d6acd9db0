"""Opening any supported file as a source of cells."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import ParseError

import pyarrow as pa

from tabfit.errors import TabfitError
from tabfit.reading.columnar import FeatherFile, ParquetFile
from tabfit.reading.delimited import DelimitedFile, open_text
from tabfit.reading.json_rows import Records, json_records
from tabfit.reading.limits import (
    Unpacking,
)
from tabfit.reading.source import Source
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
            return Records(name, partial(json_records, open_lines, name))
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
