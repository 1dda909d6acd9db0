"""A whole typed table, in memory or as a Parquet file, and its rows that can be learnt from."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from tabfit.errors import TabfitError, counted
from tabfit.reading.rows import Rows, are_usable
from tabfit.reading.schema import Schema

HASH_FACTOR = np.uint64(1_000_003)
# Among fewer rows, the last may well be the sum of the others by chance.
FEWEST_TOTALLED = 5


@dataclass
class Table:
    """Typed rows with their schema, and the notes on how they were read."""

    schema: Schema
    count: int
    notes: list[str]
    content: Path | list[Rows]
    identities: np.ndarray
    """For each row, a hash that it keeps in any version of the table: see `identity.py`."""
    files: list[tuple[str, int]]
    """The name and the number of rows of each file, in order."""
    test_start: int | None = None
    """Where the rows of `data.test_path` begin; they follow all others."""

    @property
    def is_test(self) -> np.ndarray:
        """Which rows come from `data.test_path`."""
        return np.arange(self.count) >= (self.test_start or self.count)

    def batches(self, names: list[str] | None = None) -> Iterator[Rows]:
        if isinstance(self.content, list):
            yield from (rows if names is None else rows.only(names) for rows in self.content)
            return
        with pq.ParquetFile(self.content) as file:
            for group in range(file.num_row_groups):
                yield Rows.from_arrow(file.read_row_group(group, columns=names))

    def columns(self, *names: str) -> Rows:
        return Rows.join(list(self.batches(list(names))))

    def values(self, name: str) -> np.ndarray:
        """Of one column of numbers or dates."""
        return self.columns(name).values[name]

    def hashes(self, names: list[str]) -> np.ndarray:
        """For each row, a number that is equal where these columns are."""
        if not names:
            return np.zeros(self.count, dtype=np.uint64)
        return np.concatenate([row_hashes(rows) for rows in self.batches(names)])

    def take(self, index: np.ndarray) -> Rows:
        """The rows at these ascending positions."""
        return Rows.pick(self.batches(), index)


def row_hashes(rows: Rows) -> np.ndarray:
    """For each row, a number that is equal where all its cells are."""
    combined = np.zeros(len(rows), dtype=np.uint64)
    hashes = [_number_hashes(values) for values in rows.values.values()]
    for levels in rows.levels.values():
        by_key = pd.util.hash_array(np.array(levels.keys, dtype=object), categorize=False)
        hashes.append(levels.by_row(by_key, np.uint64))
    for column in hashes:
        combined = combined * HASH_FACTOR + column
    return combined


def _number_hashes(values: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64, as in pandas' `hash_array`, which cannot be traced."""
    canonical = np.where(np.isnan(values), np.nan, values + 0.0)
    bits = canonical.view(f"u{canonical.dtype.itemsize}").astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> shift
        bits *= factor
    return bits ^ (bits >> 31)


def usable_rows(table: Table) -> tuple[np.ndarray, list[str]]:
    """Which rows have a target and a weight to learn from, with a note on the others."""
    target, weight = table.schema.target, table.schema.name_of("weight")
    y = table.values(target)
    usable, notes = are_usable(y), []
    if not usable.all():
        notes.append(f"Left out {counted(int((~usable).sum()), 'row')} without a usable target.")
    for rows in (usable & ~table.is_test, usable & table.is_test):
        if _ends_in_total(y[rows]):
            usable[np.flatnonzero(rows)[-1]] = False
            notes.append("Left out the last row: its target is the total of all the others.")
    if weight:
        weights = table.values(weight)
        if not (weights[usable] >= 0).all():
            raise TabfitError(f"The weights in {weight!r} must not be missing or negative.")
        if usable.any() and not weights[usable].any():
            raise TabfitError(f"All weights in {weight!r} are zero.")
        if weightless := int((usable & (weights == 0)).sum()):
            notes.append(f"Left out {counted(weightless, 'row')} of weight 0.")
        usable &= weights > 0
    exposure = table.schema.name_of("exposure")
    if exposure and len(wrong := np.flatnonzero(usable & ~(table.values(exposure) > 0))):
        raise TabfitError(
            f"The exposure {exposure!r} must be above zero, but is not in "
            f"{counted(len(wrong), 'row')}, such as data row {wrong[0] + 1}."
        )
    return usable, notes


def _ends_in_total(y: np.ndarray) -> bool:
    if len(y) <= FEWEST_TOTALLED or np.abs(y[:-1]).max() * 2 >= abs(y[-1]):
        return False
    return bool(np.isclose(y[:-1].sum(), y[-1], rtol=1e-3, atol=0))
