"""Keys that are equal for the rows that a split must keep together."""

import numpy as np
import pandas as pd

from tabfit.table.rows import Rows
from tabfit.table.table import Table

HASH_FACTOR = np.uint64(1_000_003)


def copy_keys(table: Table, notes: list[str]) -> np.ndarray:
    """Equal for exact copies of a row, unless rows are equal by chance, as ratings by region are.

    Keeping those together would hide a whole combination of features and target from training.
    """
    features = column_hashes(table, [column.name for column in table.schema.with_role("feature")])
    target = column_hashes(table, [table.schema.target])
    keys = features * HASH_FACTOR + target
    if len(pd.unique(target)) <= min(100, table.count / 10):
        patterns = len(pd.unique(features))
        if patterns <= table.count / 4 and len(pd.unique(keys)) >= 1.5 * patterns:
            notes.append("The columns have so few values that equal rows count as separate ones.")
            return np.arange(table.count)
    return keys


def column_hashes(table: Table, names: list[str]) -> np.ndarray:
    if not names:
        return np.zeros(table.count, dtype=np.uint64)
    return np.concatenate([_hashes(rows) for rows in table.batches(names)])


def _hashes(rows: Rows) -> np.ndarray:
    combined = np.zeros(len(rows), dtype=np.uint64)
    hashes = [pd.util.hash_array(values + 0.0) for values in rows.values.values()]
    for own in rows.levels.values():
        hashes.append(pd.util.hash_array(np.array(own.keys, dtype=object))[own.codes])
    for column in hashes:
        combined = combined * HASH_FACTOR + column
    return combined
