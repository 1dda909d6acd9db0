"""Writing predictions beside their input rows, as CSV or Parquet."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from tabfit.errors import TabfitError
from tabfit.reading.columnar import as_texts
from tabfit.reading.text import holds

_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
# A signed number, or a dash for "missing", is no formula.
_HARMLESS = r"^\s*(-+|[-+][$€£]?[\d.,' ]*\d([eE][-+]?\d+)? ?[%€$£]?)\s*$"


def write_csv(tables: Iterable[pa.Table], path: Path) -> None:
    with pa.OSFile(str(path), "wb") as file:
        for number, table in enumerate(tables):
            if number == 0:
                _write_rows([pa.array([name]) for name in table.column_names], file)
            _write_rows([column.chunk(0) for column in table.columns], file)


def _write_rows(columns: list[pa.Array], file: pa.NativeFile) -> None:
    # Arrow would write a duration as a count of its unit.
    columns = [as_texts(c.to_pylist()) if pa.types.is_duration(c.type) else c for c in columns]
    columns = [_as_text(cells) if cells.type == pa.string() else cells for cells in columns]
    texts = (cells for cells in columns if cells.type == pa.string())
    # Arrow quotes all text or none.
    needs_quotes = any(holds(cells, b",", b'"', b"\n", b"\r") for cells in texts)
    options = pyarrow.csv.WriteOptions(
        include_header=False, batch_size=2048, quoting_style="needed" if needs_quotes else "none"
    )
    pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), file, options)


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
    return not cells.buffers()[2].to_pybytes().translate(None, b"0123456789.-")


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
