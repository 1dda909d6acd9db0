"""`split.by=random`: rows at random, with exact copies of a row on one side."""

import numpy as np
import pandas as pd

from tabfit.settings.schema import SplitSettings
from tabfit.splitters import FEWEST_TRAINING_UNITS, MIN_UNITS, TEST, Splitter
from tabfit.table.table import HASH_FACTOR, Table

# Chance may take the test rows this far from `split.test_size`, as a share of it.
TOLERANCE = 0.5


class RandomSplitter(Splitter):
    """A unit's side follows from a hash of its content, so it stays as the table changes."""

    unit_name = "distinct row"

    def keys(self, table: Table, usable: np.ndarray, notes: list[str]) -> np.ndarray:
        """Rows that are equal by chance, as ratings by region are, do not count as copies.

        Keeping those together would hide a whole combination of features and target from training.
        """
        features = table.hashes([column.name for column in table.schema.with_role("feature")])
        target = table.hashes([table.schema.target])
        keys = features * HASH_FACTOR + target
        repeats = pd.Series(keys).value_counts(sort=False)
        patterns, distinct = len(pd.unique(features)), len(repeats)
        has_few_targets = len(pd.unique(target)) <= min(100, table.count / 10)
        is_crowded = patterns <= table.count / 4 and distinct >= 1.5 * patterns
        # Equal features often differ in their target, and the table is not one that was doubled.
        is_coarse = distinct >= 1.1 * patterns and (repeats == 1).mean() >= 0.5
        by_chance = has_few_targets and (is_crowded or is_coarse)
        if by_chance or distinct < min(MIN_UNITS, table.count):
            notes.append("The columns have so few values that equal rows count as separate ones.")
            return np.arange(table.count)
        return keys

    def assign(
        self, table: Table, rows: np.ndarray, units: np.ndarray, settings: SplitSettings
    ) -> np.ndarray:
        if not settings.test_size:
            return self.folds_of(units, settings)
        seed = np.random.SeedSequence(settings.seed).generate_state(1, np.uint64)
        draws = pd.util.hash_array(self.unit_hashes(table, rows, units) + seed) / 2.0**64
        is_training = ~_test_units(draws, np.bincount(units), settings.test_size)[units]
        fold = np.full(len(units), TEST, np.int8)
        fold[is_training] = self.folds_of(units[is_training], settings)
        return fold

    def unit_hashes(self, table: Table, rows: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Copies may differ in a dropped column, and then the least of their hashes counts."""
        identities = table.identities[rows]
        if units.max() + 1 == len(units) and pd.Index(identities).has_duplicates:
            # Rows that are equal by chance are told apart by how many came before.
            earlier = pd.Series(identities).groupby(identities, sort=False).cumcount()
            identities = identities + pd.util.hash_array(earlier.to_numpy(np.uint64))
        hashes = np.full(units.max() + 1, np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(hashes, units, identities)
        return hashes

    def describe(self, table: Table, is_test: np.ndarray) -> str:
        return f"{'Folds' if table.test_start else 'Split'} at random: {self.sizes}."


def _test_units(draws: np.ndarray, sizes: np.ndarray, share: float) -> np.ndarray:
    """Those that draw less than `share`. Among few units the line moves, if chance strays far."""
    is_test, margin = draws < share, TOLERANCE * min(share, 1 - share)
    most_units = len(draws) - FEWEST_TRAINING_UNITS
    if abs(np.average(is_test, weights=sizes) - share) <= margin and is_test.sum() <= most_units:
        return is_test
    order = np.argsort(draws, kind="stable")
    shares = np.cumsum(sizes[order])[:most_units] / sizes.sum()
    excess = (np.abs(shares - share) - margin).clip(min=0)
    counts = np.flatnonzero(excess <= excess.min() + 1e-12) + 1
    count = np.clip(is_test.sum(), counts[0], counts[-1])
    return np.isin(np.arange(len(draws)), order[:count])
