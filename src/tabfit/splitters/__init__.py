"""The splitter protocol: which rows are kept back for the test, and the folds of the others.

Each other file in this package is one kind, and its name is a value of `split.by`.
"""

from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from tabfit.errors import TabfitError, counted
from tabfit.reading.schema import Kind as ColumnKind
from tabfit.reading.text import require_name
from tabfit.records import Kind
from tabfit.settings.schema import Settings, SplitSettings
from tabfit.table.outliers import find_outliers, outlier_warning
from tabfit.table.table import Table, usable_rows

TEST, UNUSED = -1, -2
MIN_UNITS, FEWEST_TRAINING_UNITS = 5, 3


class Fold(NamedTuple):
    """One round of cross-validation, as numbers of folds."""

    train: tuple[int, ...]
    validation: int | None


class Splitter(Kind):
    """A way to divide rows and, once `make_split` has run, the sizes that it gave.

    Rows are divided by unit: one timestamp, one group, or a row with its exact copies.
    """

    unit_name: ClassVar[str]
    min_units: ClassVar[int] = MIN_UNITS
    is_forecast: ClassVar[bool] = False
    """Whether the rows to predict follow the training rows in time."""
    hides_column: ClassVar[bool] = False
    """Whether `column` is no feature, as its values in the test rows are unseen by design."""
    column_role: ClassVar[ColumnKind | None] = None
    """How `split.column` is read, as in `data.roles`, if that is not left to its cells."""
    holds_rows_out: ClassVar[bool] = True
    baselines: ClassVar[tuple[str, ...]] = ("boosting",)
    """Those scored on the test rows, besides a constant and the linear model."""

    column: str | None = None
    folds: int = 0
    train_rows: int = 0
    test_rows: int = 0
    description: str = ""
    notes: list[str] = []
    warnings: list[str] = []

    @classmethod
    def for_table(cls, table: Table, settings: SplitSettings, usable: np.ndarray) -> Self:
        """The splitter with its column found and checked."""
        return cls()

    def keys(self, table: Table, usable: np.ndarray, notes: list[str]) -> np.ndarray:
        """For each row, a value that the rows of its unit share. NaN leaves a row out."""
        raise NotImplementedError

    def order(self, keys: np.ndarray, seed: int) -> np.ndarray:
        """For each key, its unit's place in the order that is cut into folds, then test rows."""
        units, distinct = pd.factorize(keys)
        return np.random.default_rng(seed).permutation(len(distinct))[units]

    def divide(self, sizes: np.ndarray, settings: SplitSettings) -> np.ndarray:
        """A fold, or TEST, for each unit in order, given how many rows each has."""
        middles = np.cumsum(sizes) - sizes / 2
        training = len(sizes)
        if settings.test_size:
            wanted = np.searchsorted(middles, (1 - settings.test_size) * sizes.sum())
            training = int(np.clip(wanted, FEWEST_TRAINING_UNITS, len(sizes) - 1))
        fold = np.full(len(sizes), TEST)
        stretches = (middles[:training] / sizes[:training].sum() * settings.folds).astype(int)
        fold[:training] = np.cumsum(np.diff(stretches, prepend=stretches[0]) > 0)
        return fold

    def folds_of(self, units: np.ndarray, settings: SplitSettings) -> np.ndarray:
        """For rows of these units, none of which is for the test, the fold of each."""
        sizes = np.bincount(units)
        folds = self.divide(sizes[sizes > 0], settings.model_copy(update={"test_size": 0}))
        return folds.astype(np.int8)[np.cumsum(sizes > 0) - 1][units]

    def assign(
        self, table: Table, rows: np.ndarray, units: np.ndarray, settings: SplitSettings
    ) -> np.ndarray:
        """A fold, or TEST, for each row of the mask `rows`, given their units."""
        if not settings.test_size:
            return self.folds_of(units, settings)
        return self.divide(np.bincount(units), settings)[units]

    def overlap_notes(
        self, table: Table, keys: np.ndarray, training: np.ndarray, test: np.ndarray
    ) -> list[str]:
        """On the rows of `data.test_path` that this splitter would not have tested on."""
        if not (count := int(pd.Index(keys[test]).isin(keys[training]).sum())):
            return []
        return [
            f"In {counted(count, 'test row')} the {self.unit_name} is also among the training "
            "rows, so the test error may be too low."
        ]

    def outliers(self, table: Table, training: np.ndarray, test: np.ndarray) -> np.ndarray:
        """The positions, among the rows of these two masks, of targets that look mistyped."""
        return find_outliers(table, training, test)

    def describe(self, table: Table, is_test: np.ndarray) -> str:
        raise NotImplementedError

    def cross_validation(self) -> list[Fold]:
        """By default K-fold: each fold is scored by a model that trained on the others."""
        folds = tuple(range(self.folds))
        if len(folds) < 2:
            return []
        return [Fold(folds[:fold] + folds[fold + 1 :], fold) for fold in folds]

    def describe_validation(self) -> str:
        return f"The training rows form {self.folds} folds of the same kind for validation."

    @property
    def needs_refit(self) -> bool:
        """Whether the saved model must also learn from the test rows, once they are scored."""
        return self.is_forecast and self.test_rows > 0

    @property
    def sizes(self) -> str:
        return f"{self.train_rows:,} rows train, {self.test_rows:,} test"

    def split(
        self, table: Table, settings: Settings, usable: np.ndarray, notes: list[str]
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        """The splitter with its number of folds and, for each row, its fold and its unit."""
        keys = self.keys(table, usable, notes)
        given = usable & ~np.isnan(keys) & table.is_test
        usable = usable & ~np.isnan(keys) & ~given
        units = self.order(keys[usable], settings.split.seed)
        if (count := np.count_nonzero(np.bincount(units))) < self.min_units:
            raise TabfitError(
                f"The table has {counted(int(count), self.unit_name)} with a target; training "
                f"needs at least {self.min_units}."
            )
        fold, unit = np.full(table.count, UNUSED, np.int8), np.zeros(table.count, np.int32)
        chosen = settings.split.model_copy(update={"test_size": 0} if table.test_start else {})
        fold[usable], unit[usable] = self.assign(table, usable, units, chosen), units
        if given.any():
            fold[given], unit[given] = TEST, units.max() + 1 + self.order(keys[given], chosen.seed)
            notes += self.overlap_notes(table, keys, usable, given)
        return self.replace(folds=int(fold.max()) + 1, notes=notes), fold, unit


def find_column(table: Table, settings: SplitSettings) -> str:
    """The column that `split.column` names, for a splitter that cannot do without."""
    if not settings.column:
        raise TabfitError(f"split.by={settings.by} needs split.column.")
    return require_name(settings.column, table.schema.readable_names, "split.column")


def make_split(table: Table, settings: Settings) -> tuple[Splitter, np.ndarray, np.ndarray]:
    """The splitter that `split.by` names and, for each row, its fold and its unit."""
    usable, notes = usable_rows(table)
    splitter = Splitter.named(settings.split.by).for_table(table, settings.split, usable)
    splitter, fold, unit = splitter.split(table, settings, usable, notes)
    if table.test_start and not (fold[table.is_test] == TEST).any():
        raise TabfitError(f"No row of data.test_path has a usable {table.schema.target!r}.")
    drawn = (fold == TEST) & ~table.is_test  # A test file is scored whole.
    if settings.split.drop_outliers and len(found := splitter.outliers(table, fold >= 0, drawn)):
        fold[found] = UNUSED
        splitter = splitter.replace(warnings=[*splitter.warnings, outlier_warning(table, found)])
    is_test = fold == TEST
    splitter = splitter.replace(train_rows=int((fold >= 0).sum()), test_rows=int(is_test.sum()))
    description = splitter.describe(table, is_test)
    if table.test_start:
        description += " The test rows are those of data.test_path."
    return splitter.replace(description=description), fold, unit
