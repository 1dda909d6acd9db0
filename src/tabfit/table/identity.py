"""A hash of each row's content, by which a row keeps its side of a split as its table changes.

It does not depend on the order of rows or columns, on how the file was saved, or on which columns
are features. A change to it redraws the test rows of every project.
"""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd

from tabfit.errors import TabfitError
from tabfit.reading.parser import ColumnParser
from tabfit.reading.rows import Rows
from tabfit.reading.schema import Column, Schema
from tabfit.reading.source import Cells, Source
from tabfit.reading.text import MISSING_VALUES, find_names, name_key
from tabfit.settings.schema import ReadingSettings


class RowHasher:
    """Hashes the batches of one source, with the columns that `data.drop` keeps from the model.

    Ids do not count, as they may be renumbered and tell copies of a row apart. Nor do weights.
    """

    def __init__(self, source: Source, schema: Schema, reading: ReadingSettings) -> None:
        self._source, self._schema, self._reading = source, schema, reading
        columns = [
            column
            for column in schema.columns
            if column.kind and column.role != "weight"
            if column.role == "feature" or not column.is_id
        ]
        self._read = [column.name for column in columns if column.role != "left out"]
        dropped = {column.name: column for column in columns if column.role == "left out"}
        present = find_names(dropped, source.columns)
        self._parsers = {name: self._parser(dropped[name]) for name in present}

    def __call__(self, cells: Cells, rows: Rows) -> np.ndarray:
        hashes = content_hashes(rows, self._read)
        for name in self._parsers:
            hashes += content_hashes(self._left_out(name, cells), [name])
        return hashes

    def _parser(self, column: Column) -> ColumnParser:
        return ColumnParser(self._source, self._schema, self._reading, [column])

    def _left_out(self, name: str, cells: Cells) -> Rows:
        """A column may have been dropped because it is unreadable; it then counts as text."""
        with suppress(TabfitError):
            return self._parsers[name].parse(cells)
        column = self._schema.column(name).model_copy(update={"kind": "category"})
        self._parsers[name] = self._parser(column)
        return self._parsers[name].parse(cells)


def content_hashes(rows: Rows, names: Collection[str]) -> np.ndarray:
    """The sum over these columns of a hash of the name times one of the cell; 0 for a blank."""
    total = np.zeros(len(rows), dtype=np.uint64)
    factors = pd.util.hash_array(np.array(list(map(name_key, names)), dtype=object)) | np.uint64(1)
    for name, factor in zip(names, factors, strict=True):
        if name in rows.levels:
            total += (_level_hashes(rows.levels[name].keys) * factor)[rows.levels[name].codes]
        else:
            total += _number_hashes(rows.values[name]) * factor
    return total


def _number_hashes(values: np.ndarray) -> np.ndarray:
    """Fractions count in single precision, as other programs round their last digits."""
    with np.errstate(over="ignore"):
        rounded = np.where(values == np.rint(values), values, values.astype(np.float32)) + 0.0
    bits = rounded.view(np.uint64)
    hashes = (bits ^ (bits >> np.uint64(32))) + np.uint64(1)
    hashes[np.isnan(values)] = 0
    return hashes


def _level_hashes(keys: list[str]) -> np.ndarray:
    """The category `4` counts as the number 4, so that `data.roles` changes nothing."""
    texts = np.array(keys, dtype=object)
    hashes = _number_hashes(pd.to_numeric(texts, errors="coerce").astype(np.float64))
    is_text = (hashes == 0) & np.array([key not in MISSING_VALUES for key in keys], dtype=bool)
    hashes[is_text] = pd.util.hash_array(texts[is_text], categorize=False)
    return hashes
