"""`split.by=given`: `split.column` names each row's side or fold."""

from typing import Self

import numpy as np

from tabfit.errors import TabfitError, counted, listing
from tabfit.settings.schema import MOST_FOLDS, SplitSettings
from tabfit.splitters import FEWEST_TRAINING_UNITS, TEST, Fold, Splitter, find_column
from tabfit.table.table import Table

TEST_LABELS = ("test", "testing", "holdout")
# As in scikit-learn's PredefinedSplit, -1 is never validated on.
TRAINING_LABELS = ("train", "training", "-1")


class GivenSplitter(Splitter):
    """Each label that is neither for testing nor for training is one validation fold.

    Those come first. The training rows follow in random folds, which are validated on only if
    the column names no others.
    """

    unit_name = "row"
    hides_column = True
    column_role = "category"

    column: str
    labels: list[str]

    @classmethod
    def for_table(cls, table: Table, settings: SplitSettings, usable: np.ndarray) -> Self:
        column = find_column(table, settings)
        levels = table.columns(column).take(np.flatnonzero(usable & ~table.is_test)).levels[column]
        found = levels.counts().keys() - {""}
        labels = sorted(found - {*TEST_LABELS, *TRAINING_LABELS}, key=lambda key: (len(key), key))
        if len(labels) > MOST_FOLDS or (len(labels) < 2 and found.isdisjoint(TRAINING_LABELS)):
            raise TabfitError(
                f"split.column {column!r} holds {listing(sorted(found), 5) or 'nothing'}. For "
                f"split.by=given it needs `train` and `test`, or the names of 2 to {MOST_FOLDS} "
                "folds, with or without `test`."
            )
        return cls(column=column, labels=labels)

    def keys(self, table: Table, usable: np.ndarray, notes: list[str]) -> np.ndarray:
        is_blank = table.columns(self.column).are_blank(self.column) & ~table.is_test
        if count := int((is_blank & usable).sum()):
            notes.append(f"Left out {counted(count, 'row')} with a blank {self.column!r}.")
        return np.where(is_blank, np.nan, np.arange(table.count))

    def assign(
        self, table: Table, rows: np.ndarray, units: np.ndarray, settings: SplitSettings
    ) -> np.ndarray:
        levels = table.columns(self.column).levels[self.column]
        named = {label: at for at, label in enumerate(self.labels)}
        named |= dict.fromkeys(TEST_LABELS, TEST)
        fold = np.array([named.get(key, len(self.labels)) for key in levels.keys], np.int8)
        fold = fold[levels.codes[rows]]
        if (count := int((fold != TEST).sum())) < FEWEST_TRAINING_UNITS:
            raise TabfitError(
                f"{self.column!r} leaves {counted(count, 'row')} to train on; training needs at "
                f"least {FEWEST_TRAINING_UNITS}."
            )
        if (training := fold == len(self.labels)).any():
            fold[training] += self.folds_of(units[training], settings)
        return fold

    def describe(self, table: Table, is_test: np.ndarray) -> str:
        text = f"Split as {self.column!r} says: {self.sizes}"
        if self.labels:
            text += f"; validation on {listing(self.labels)}"
        return f"{text}." if is_test.any() else f"{text}. To keep rows back, label them `test`."

    def cross_validation(self) -> list[Fold]:
        return super().cross_validation()[: len(self.labels) or None]

    def describe_validation(self) -> str:
        if not self.labels:
            return f"The training rows form {self.folds} random folds for validation."
        return f"{self.column!r} also gives the {counted(len(self.labels), 'fold')} for validation."
