"""A whole typed table, in memory or as a Parquet file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from tabfit.reading.rows import Rows
from tabfit.reading.schema import Schema

HASH_FACTOR = np.uint64(1_000_003)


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

    def hashes(self, names: list[str]) -> np.ndarray:
        """For each row, a number that is equal where these columns are."""
        if not names:
            return np.zeros(self.count, dtype=np.uint64)
        return np.concatenate([row_hashes(rows) for rows in self.batches(names)])

    def take(self, index: np.ndarray) -> Rows:
        """The rows at these ascending positions."""
        parts, start = [], 0
        for rows in self.batches():
            low, high = np.searchsorted(index, [start, start + len(rows)])
            parts.append(rows.take(index[low:high] - start))
            start += len(rows)
        return Rows.join(parts)


def row_hashes(rows: Rows) -> np.ndarray:
    """For each row, a number that is equal where all its cells are."""
    combined = np.zeros(len(rows), dtype=np.uint64)
    hashes = [pd.util.hash_array(values + 0.0) for values in rows.values.values()]
    for levels in rows.levels.values():
        hashes.append(pd.util.hash_array(np.array(levels.keys, dtype=object))[levels.codes])
    for column in hashes:
        combined = combined * HASH_FACTOR + column
    return combined
