"""Writing predictions beside their input rows, as CSV or Parquet."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from tabfit.errors import TabfitError
from tabfit.reading.columnar import as_texts
from tabfit.reading.text import holds, text_bytes

_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
# A signed number, or a dash for "missing", is no formula.
_HARMLESS = r"^\s*(-+|[-+][$€£]?[\d.,' ]*\d([eE][-+]?\d+)? ?[%€$£]?)\s*$"


class Writer(NamedTuple):
    """A format. Threads `encode` a table each, and one thread has to `write` what they give."""

    encode: Callable[[pa.Table], Any]
    write: Callable[[Iterable[Any], Path], None]
    has_types: bool


def _encode_csv(table: pa.Table) -> tuple[list[str], pa.Buffer]:
    return table.column_names, _lines([column.chunk(0) for column in table.columns])


def _write_csv(encoded: Iterable[tuple[list[str], pa.Buffer]], path: Path) -> None:
    with path.open("wb") as file:
        for number, (names, lines) in enumerate(encoded):
            if number == 0:
                file.write(_lines([pa.array([name]) for name in names]))
            file.write(lines)


def _lines(columns: list[pa.Array]) -> pa.Buffer:
    # Arrow would write a duration as a count of its unit.
    columns = [as_texts(c.to_pylist()) if pa.types.is_duration(c.type) else c for c in columns]
    columns = [_as_text(cells) if cells.type == pa.string() else cells for cells in columns]
    texts = (cells for cells in columns if cells.type == pa.string())
    # Arrow quotes all text or none.
    needs_quotes = any(holds(cells, b",", b'"', b"\n", b"\r") for cells in texts)
    options = pyarrow.csv.WriteOptions(
        include_header=False, batch_size=2048, quoting_style="needed" if needs_quotes else "none"
    )
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), sink, options)
    return sink.getvalue()


def _as_text(cells: pa.StringArray) -> pa.StringArray:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    if holds(cells, b"=", b"+", b"@", b"\t", b"\r") or (
        holds(cells, b"-") and not _is_numeric(cells)
    ):
        risky = pc.match_substring_regex(cells, _FORMULA_START)
        if risky.true_count:
            risky = pc.and_not(risky, pc.match_substring_regex(cells, _HARMLESS))
            return pc.if_else(risky, pc.binary_join_element_wise("'", cells, ""), cells)
    return cells


def _is_numeric(cells: pa.StringArray) -> bool:
    return not text_bytes(cells).translate(None, b"0123456789.-")


def write_parquet(tables: Iterable[pa.Table], path: Path) -> None:
    with ExitStack() as stack:
        writer = None
        for table in tables:
            writer = writer or stack.enter_context(
                pyarrow.parquet.ParquetWriter(path, table.schema)
            )
            try:
                writer.write_table(table.cast(writer.schema))
            except pa.ArrowException:
                raise TabfitError(
                    "The files give a column different types. Write a .csv, or leave it out of "
                    "--keep."
                ) from None


CSV = Writer(_encode_csv, _write_csv, has_types=False)
PARQUET = Writer(lambda table: table, write_parquet, has_types=True)
WRITERS = {".csv": CSV, ".txt": CSV, "": CSV, ".parquet": PARQUET, ".pq": PARQUET}
