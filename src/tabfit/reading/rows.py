"""A batch of typed rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tabfit.arrays import take
from tabfit.reading.schema import Schema
from tabfit.reading.source import as_cells

# With a larger number, arithmetic in float32 would overflow.
LARGEST = 1e30


def are_usable(values: np.ndarray) -> np.ndarray:
    """Whether each is a number to compute with: neither NaN nor too large."""
    return np.abs(values) < LARGEST


@dataclass(frozen=True)
class Levels:
    """A category column: row i is `keys[codes[i]]`. Keys may repeat; missing is the empty key."""

    codes: np.ndarray
    keys: list[str]

    def texts(self) -> np.ndarray:
        return np.array(self.keys, dtype=object)[self.codes]

    def by_row(self, by_key: Sequence[float] | np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """From a value for each of `keys`, that of each row."""
        return take(np.asarray(by_key, dtype), self.codes)

    def places(self, known: Mapping[str, int], size: int | None = None) -> np.ndarray:
        """For each row, the place in `known` of its key or its first `size` characters; else -1."""
        return self.by_row([known.get(key[:size], -1) for key in self.keys], np.intp)

    def are_blank(self) -> np.ndarray:
        return self.by_row([not key for key in self.keys], bool)

    def counts(self) -> dict[str, int]:
        """Most frequent first. Ties go by key, so that the order of rows does not matter."""
        totals: dict[str, int] = {}
        for key, count in zip(self.keys, np.bincount(self.codes).tolist(), strict=False):
            if count:
                totals[key] = totals.get(key, 0) + count
        return dict(sorted(totals.items(), key=lambda item: (-item[1], item[0])))


@dataclass
class Rows:
    """Numbers and dates (seconds since 1970) are float64 with NaN for missing."""

    count: int
    values: dict[str, np.ndarray] = field(default_factory=dict)
    levels: dict[str, Levels] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.count

    def take(self, index: np.ndarray) -> "Rows":
        return Rows(
            len(index),
            {name: values[index] for name, values in self.values.items()},
            {
                name: Levels(levels.codes[index], levels.keys)
                for name, levels in self.levels.items()
            },
        )

    def only(self, names: list[str]) -> "Rows":
        values = {name: self.values[name] for name in names if name in self.values}
        return Rows(self.count, values, {n: self.levels[n] for n in names if n in self.levels})

    def are_blank(self, name: str) -> np.ndarray:
        return np.isnan(self.values[name]) if name in self.values else self.levels[name].are_blank()

    def weights(self, schema: Schema) -> np.ndarray:
        """Ones, if the table or these rows have no column of weights."""
        return self.values.get(schema.name_of("weight") or "", np.ones(self.count))

    def can_be_scored(self, schema: Schema) -> np.ndarray:
        """Which rows have a target, and a weight above zero."""
        y = self.values.get(schema.target, np.full(self.count, np.nan))
        return are_usable(y) & (self.weights(schema) > 0)

    def like(self, other: "Rows") -> "Rows":
        """With the other's columns, in their order. Those that these rows lack are blank."""
        blank, no_level = np.full(self.count, np.nan), Levels(np.zeros(self.count, np.int32), [""])
        values = {name: self.values.get(name, blank) for name in other.values}
        return Rows(self.count, values, {n: self.levels.get(n, no_level) for n in other.levels})

    def to_arrow(self) -> pa.Table:
        categories = {
            name: pa.DictionaryArray.from_arrays(levels.codes, pa.array(levels.keys, pa.string()))
            for name, levels in self.levels.items()
        }
        return pa.table(self.values | categories)

    @classmethod
    def from_arrow(cls, table: pa.Table) -> "Rows":
        rows = cls(len(table))
        for name, cells in as_cells(table).items():
            if pa.types.is_dictionary(cells.type):
                rows.levels[name] = Levels(cells.indices.to_numpy(), cells.dictionary.to_pylist())
            else:
                rows.values[name] = cells.to_numpy()
        return rows

    @classmethod
    def pick(cls, batches: Iterable["Rows"], index: np.ndarray) -> "Rows":
        """The rows at these ascending positions."""
        parts, start = [], 0
        for rows in batches:
            low, high = np.searchsorted(index, [start, start + len(rows)])
            parts.append(rows.take(index[low:high] - start))
            start += len(rows)
        return cls.join(parts)

    @classmethod
    def join(cls, batches: list["Rows"]) -> "Rows":
        if len(batches) == 1:
            return batches[0]
        rows = cls(sum(map(len, batches)))
        for name in batches[0].values:
            rows.values[name] = np.concatenate([batch.values[name] for batch in batches])
        for name in batches[0].levels:
            known: dict[str, int] = {}
            codes = []
            for levels in (batch.levels[name] for batch in batches):
                renumbered = [known.setdefault(key, len(known)) for key in levels.keys]
                codes.append(np.array(renumbered, np.int32)[levels.codes])
            rows.levels[name] = Levels(np.concatenate(codes), list(known))
        return rows
