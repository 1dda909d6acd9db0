"""The levels of a category that training saw, and their codes."""

from functools import cached_property

import numpy as np

from tabfit.reading.rows import Levels
from tabfit.reading.schema import Column
from tabfit.reading.text import MISSING_VALUES, TRUTH_VALUES
from tabfit.records import Record

UNKNOWN = -1
MAX_LEVELS = 50_000


class Vocabulary(Record):
    column: str
    keys: list[str]
    """Most frequent first; a key's position is its code."""
    shares: list[float]
    """Of the training rows, for the levels that get a one-hot column."""
    labels: list[str]
    """Those levels as they were written."""

    @classmethod
    def fit(cls, column: Column, levels: Levels, one_hot_levels: int) -> "Vocabulary | None":
        counts = levels.counts()
        if len(counts) < 2:
            return None
        shares = [count / len(levels.codes) for count in counts.values()]
        keys = list(counts)[:MAX_LEVELS]
        labels = [column.shown(key) or "(missing)" for key in keys[:one_hot_levels]]
        return cls(column=column.name, keys=keys, shares=shares[: len(labels)], labels=labels)

    @property
    def has_level_means(self) -> bool:
        return len(self.keys) > len(self.shares)

    @cached_property
    def _codes(self) -> dict[str, int]:
        """With what other programs turn a level into: 7 for 007, blank for NA, 1 for true."""
        aliases: dict[str, int] = {}
        for code, key in enumerate(self.keys):
            if key.isdecimal():
                bare = key.lstrip("0") or "0"
                aliases[bare] = UNKNOWN if bare in aliases else code
            elif key in MISSING_VALUES:
                aliases = dict.fromkeys(MISSING_VALUES, code) | aliases
        if all(key in TRUTH_VALUES or not key for key in self.keys):
            meant = {TRUTH_VALUES[key]: code for code, key in enumerate(self.keys) if key}
            aliases |= {word: meant.get(value, UNKNOWN) for word, value in TRUTH_VALUES.items()}
        return aliases | {key: code for code, key in enumerate(self.keys)}

    def encode(self, levels: Levels) -> np.ndarray:
        codes = self._codes
        return np.array([codes.get(key, UNKNOWN) for key in levels.keys], np.float32)[levels.codes]
