"""The columns that a forecast reads beside its target."""

from typing import Literal

import numpy as np

from tabfit.reading.rows import Rows, are_usable
from tabfit.records import FrozenRecord
from tabfit.series.keys import series_of

Role = Literal["known", "past", "static"]


class Covariate(FrozenRecord):
    """A column beside the target. A category is held as its place in `keys`."""

    name: str
    role: Role
    center: float = 0
    scale: float = 1
    keys: list[str] = []

    def encode(self, rows: Rows) -> np.ndarray:
        """NaN where the column is blank or absent, and -1 for a level that is not in `keys`."""
        if self.name not in rows.values and self.name not in rows.levels:
            return np.full(len(rows), np.nan, dtype=np.float32)
        if not self.keys:
            values = rows.values[self.name]
            return np.where(are_usable(values), values, np.nan).astype(np.float32)
        levels, codes = series_of(rows, [self.name]), {key: at for at, key in enumerate(self.keys)}
        found = [codes.get(key, -1 if key else np.nan) for key in levels.keys]
        return levels.by_row(found, np.float32)

    def expand(self, values: np.ndarray) -> np.ndarray:
        """[...] → [..., 1] scaled, or [..., levels] one-hot. NaN stays NaN."""
        values = values[..., None]
        if not self.keys:
            return (values - np.float32(self.center)) / np.float32(self.scale)
        return (values == np.arange(len(self.keys))) + 0 * values
