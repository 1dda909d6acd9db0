"""`split.by=none`: every row trains, as in the tutorials."""

import numpy as np

from tabfit.settings.schema import SplitSettings
from tabfit.splitters import Fold, Splitter
from tabfit.table.table import Table


class NoSplitter(Splitter):
    """It still numbers folds, so that target encoding can stay out of fold."""

    unit_name = "row"
    min_units = 2
    holds_rows_out = False
    baselines = ()

    def keys(self, table: Table, usable: np.ndarray, notes: list[str]) -> np.ndarray:
        return np.arange(table.count)

    def divide(self, sizes: np.ndarray, settings: SplitSettings) -> np.ndarray:
        return super().divide(sizes, settings.model_copy(update={"test_size": 0}))

    def describe(self, table: Table, is_test: np.ndarray) -> str:
        if is_test.any():
            return f"No validation: {self.sizes}."
        return f"No split: all {self.train_rows:,} rows train, so there is no test error."

    def cross_validation(self) -> list[Fold]:
        return []

    def describe_validation(self) -> str:
        return ""
