"""`split.by=group`: each group of `split.column` is whole on one side."""

from typing import Self

import numpy as np

from tabfit.errors import TabfitError
from tabfit.reading.text import require_name
from tabfit.settings.schema import SplitSettings
from tabfit.splitters import Splitter
from tabfit.table.table import Table


class GroupSplitter(Splitter):
    unit_name = "group"
    hides_column = True

    column: str

    @classmethod
    def for_table(cls, table: Table, settings: SplitSettings, usable: np.ndarray) -> Self:
        if not settings.column:
            raise TabfitError("split.by=group needs split.column.")
        readable = [column.name for column in table.schema.with_role("feature", "helper")]
        return cls(column=require_name(settings.column, readable, "split.column"))

    def keys(self, table: Table, usable: np.ndarray, notes: list[str]) -> np.ndarray:
        return table.hashes([self.column])

    def describe(self, table: Table, is_test: np.ndarray) -> str:
        return f"Split by groups of {self.column!r}: {self.sizes}."
