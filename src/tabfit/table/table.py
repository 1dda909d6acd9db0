"""A whole typed table, in memory or as a Parquet file, and how a source becomes one."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from tabfit.errors import listing
from tabfit.settings.schema import DataSettings
from tabfit.table.limits import MAX_ROWS, check_limit
from tabfit.table.roles import decide_roles
from tabfit.table.rows import Rows
from tabfit.table.schema import Schema
from tabfit.table.source import Source
from tabfit.table.text import tidy
from tabfit.table.typist import Typist


@dataclass
class Table:
    schema: Schema
    count: int
    notes: list[str]
    content: Path | list[Rows]

    def batches(self, names: list[str] | None = None) -> Iterator[Rows]:
        if isinstance(self.content, list):
            yield from (rows if names is None else rows.only(names) for rows in self.content)
            return
        with pq.ParquetFile(self.content) as file:
            for group in range(file.num_row_groups):
                yield Rows.from_arrow(file.read_row_group(group, columns=names))

    def columns(self, *names: str) -> Rows:
        return Rows.join(list(self.batches(list(names))))

    def take(self, index: np.ndarray) -> Rows:
        """The rows at these ascending positions."""
        parts, start = [], 0
        for rows in self.batches():
            low, high = np.searchsorted(index, [start, start + len(rows)])
            parts.append(rows.take(index[low:high] - start))
            start += len(rows)
        return Rows.join(parts)


def read_table(
    source: Source, data: DataSettings, helpers: Collection[str] = (), file: Path | None = None
) -> Table:
    """Type every row, a batch at a time, into the Parquet `file` or into memory."""
    check_limit("rows", source.least_rows, MAX_ROWS, source.name)
    schema = decide_roles(source, data, helpers)
    columns = schema.with_role("feature", "target", "weight", "helper")
    typist = Typist(source, schema, data, columns)
    kept: list[Rows] = []
    seen: dict[str, set[object]] = {column.name: set() for column in schema.with_role("feature")}
    count, writer = 0, None
    with ExitStack() as stack:
        for _, rows in typist.batches():
            count += len(rows)
            check_limit("rows", count, MAX_ROWS, source.name)
            _note_values(seen, rows)
            if file is None:
                kept.append(rows)
                continue
            table = rows.to_arrow()
            writer = writer or stack.enter_context(
                pq.ParquetWriter(
                    file,
                    table.schema,
                    compression="lz4",
                    use_dictionary=list(rows.levels),
                    write_statistics=False,
                )
            )
            writer.write_table(table)

    _leave_out_constants(schema, seen, helpers)
    marks = list(typist.conventions.decimals.values())
    schema.decimal = data.decimal or max(marks, key=marks.count, default=None)
    schema.day_first = typist.conventions.orders
    if data.day_first is not None:
        schema.day_first = {c.name: data.day_first for c in columns if c.kind == "date"}
    table = Table(schema, count, list(source.notes.values()), file or kept)
    first = next(table.batches())
    table.notes += _placeholder_notes(first, schema)
    for column in columns:
        spelt = typist.spellings.get(column.name, {}) if column.role != "left out" else {}
        column.spellings = {key: tidy(text) for key, text in spelt.items() if key and key != text}
        if column.kind == "number":
            values = np.nan_to_num(first.values[column.name])
            column.counts_thousands = bool(
                np.median(np.abs(values)) >= 100 and not (values % 1).any()
            )
    return table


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
    parts = {name for moment in schema.moments for name in moment.parts.values()}
    for column in schema.with_role("feature"):
        if len(seen[column.name]) == 1 and column.name not in parts and column.name not in helpers:
            column.role, column.reason = "left out", "constant"


def _placeholder_notes(rows: Rows, schema: Schema) -> list[str]:
    """Point out a round value, like -999, that is frequent and far from all the others."""
    suspects: dict[float, list[str]] = {}
    for column in schema.with_role("target", "feature"):
        values = rows.values[column.name] if column.kind == "number" else np.empty(0)
        values = values[~np.isnan(values)]
        for extreme in {values.min(), values.max()} if len(values) else ():
            is_nines = set(f"{abs(extreme):.0f}") == {"9"} and abs(extreme) >= 99
            if extreme % 1 or not (is_nines or (extreme <= -100 and extreme % 100 == 0)):
                continue
            rest = values[values != extreme]
            if len(rest) and len(values) - len(rest) >= max(3, 0.005 * len(values)):
                gap = np.abs(rest - extreme).min()
                if gap > 2 * rest.std() or (extreme < 0 <= rest.min()):
                    suspects.setdefault(extreme, []).append(column.name)
    return [
        f"{value:.0f} looks like a code for missing in {listing(names, 3)}. "
        f"If it is, set data.missing=[{value:.0f}]."
        for value, names in suspects.items()
    ]
