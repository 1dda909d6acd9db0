"""A whole typed table, in memory or as a Parquet file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from tabfit.table.rows import Rows
from tabfit.table.schema import Schema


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
