"""`split.by=random`: rows at random, with exact copies of a row on one side."""

import numpy as np
import pandas as pd

from tabfit.splitters import MIN_UNITS, Splitter
from tabfit.table.table import HASH_FACTOR, Table


class RandomSplitter(Splitter):
    unit_name = "distinct row"

    def keys(self, table: Table, usable: np.ndarray, notes: list[str]) -> np.ndarray:
        """Rows that are equal by chance, as ratings by region are, do not count as copies.

        Keeping those together would hide a whole combination of features and target from training.
        """
        features = table.hashes([column.name for column in table.schema.with_role("feature")])
        target = table.hashes([table.schema.target])
        keys = features * HASH_FACTOR + target
        patterns, distinct = len(pd.unique(features)), len(pd.unique(keys))
        has_few_targets = len(pd.unique(target)) <= min(100, table.count / 10)
        by_chance = has_few_targets and patterns <= table.count / 4 and distinct >= 1.5 * patterns
        if by_chance or distinct < min(MIN_UNITS, table.count):
            notes.append("The columns have so few values that equal rows count as separate ones.")
            return np.arange(table.count)
        return keys

    def describe(self, table: Table, is_test: np.ndarray) -> str:
        return f"Split at random: {self.sizes}."
