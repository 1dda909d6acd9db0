"""The feature step protocol: how one kind of column becomes features.

Each other file in this package is one kind. Every kind is offered every table.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from tabfit.errors import counted, listing
from tabfit.prepared import Prepared
from tabfit.reading.rows import Levels, Rows
from tabfit.reading.schema import Schema
from tabfit.reading.text import MISSING_VALUES, TRUTH_VALUES
from tabfit.records import FrozenRecord, Kind
from tabfit.settings.schema import Settings

UNKNOWN = -1


class TrainingSample(NamedTuple):
    """What a step is fitted on: training rows only, and a sample of them for a large table."""

    rows: Rows
    weight: np.ndarray
    prepared: Prepared
    settings: Settings
    positions: np.ndarray
    """Of the rows in the table."""

    def take(self, index: np.ndarray) -> "TrainingSample":
        return self._replace(
            rows=self.rows.take(index), weight=self.weight[index], positions=self.positions[index]
        )

    @property
    def fold(self) -> np.ndarray:
        return self.prepared.fold[self.positions].astype(np.intp)

    @property
    def cross_fitting_weights(self) -> np.ndarray:
        """[rows, folds]: a fold learns from the others or, in a forecast, from the earlier ones."""
        split = self.prepared.split
        learns_from = np.less if split.is_forecast else np.not_equal
        return learns_from(self.fold[:, None], np.arange(split.folds)) * self.weight[:, None]

    @property
    def schema(self) -> Schema:
        return self.prepared.table.schema

    def columns(self, kind: str) -> list[str]:
        """The feature columns of one kind, less the parts of dates that the calendar replaces."""
        features = self.schema.with_role("feature")
        replaced = {name for parts in self.datetimes.values() for name in parts}
        if not self.settings.features.calendar:
            replaced = set()
        return [c.name for c in features if c.kind == kind and c.name not in replaced]

    @property
    def datetimes(self) -> dict[str, list[str]]:
        """The columns of each datetime that is a feature."""
        features = {column.name for column in self.schema.with_role("feature")}
        return {
            spec.name: list(spec.parts.values())
            for spec in self.schema.datetimes
            if features.issuperset(spec.parts.values())
            and (self.settings.features.calendar or "date" in spec.parts)
        }


class RawFeature(NamedTuple):
    """One feature before scaling. NaN is missing."""

    name: str
    origin: str
    """The column or date that it comes from; explanations are given by origin."""
    values: np.ndarray
    is_signal: bool = False
    """A wave or a flag, which is within ±1 and needs no scaling."""
    is_trend: bool = False
    is_exposure: bool = False
    """Multiplies the prediction, and is hidden from the networks."""
    damping: float = 1
    """Divides the scaled value, which is a stronger penalty on its weights."""
    is_cross_fitted: bool = False
    """It comes from the target, and its step has a `cross_fit`."""
    partner: str | None = None
    """A second column that it depends on. A model that is monotone in that one does without it."""


class Vocabulary(FrozenRecord):
    """The stored levels of a category. Networks one-hot and target encode their codes."""

    column: str
    keys: list[str]
    """Most frequent first; a key's position is its code."""
    shares: list[float]
    """Of the training rows, for the levels that get a one-hot column."""
    labels: list[str]
    """Those levels as they were written."""

    @property
    def is_target_encoded(self) -> bool:
        return len(self.keys) > len(self.shares)

    @cached_property
    def blank_code(self) -> int:
        return self.keys.index("") if "" in self.keys else UNKNOWN

    def encode(self, levels: Levels) -> np.ndarray:
        codes = self.codes
        return levels.by_row([codes.get(key, UNKNOWN) for key in levels.keys], np.float32)

    @cached_property
    def codes(self) -> dict[str, int]:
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


class FeatureStep(Kind):
    """A fitted transformer of typed rows. Its fields are its stored state.

    A step gives numbers through `transform`, and category codes through `vocabularies`. Training
    target encodes the codes out of fold. Numbers that come from the target need `cross_fit`.
    """

    order: ClassVar[int]
    """Steps with a lower one come first in the feature matrix."""
    is_exclusive: ClassVar[bool] = False
    """If so, and it fits, no later step is tried."""

    @property
    def requirements(self) -> tuple[str, ...]:
        """The packages that it needs to predict, beyond those that every model does."""
        return ()

    @classmethod
    def fit(cls, sample: TrainingSample) -> Self | None:
        """None if the table has nothing for this step."""
        raise NotImplementedError

    def cross_fit(self, sample: TrainingSample) -> list[Self]:
        """For each fold, the step as fitted without it. Empty unless it learns from the target."""
        return []

    def transform(self, rows: Rows) -> Iterator[RawFeature]:
        """The same features in the same order, whatever the rows."""
        raise NotImplementedError

    def values(self, rows: Rows) -> Iterable[np.ndarray]:
        """Those of `transform`, for predicting. A step may know a quicker way."""
        return [feature.values for feature in self.transform(rows)]

    @property
    def required_columns(self) -> list[str]:
        """The columns and datetimes that every row to predict must have."""
        raise NotImplementedError

    @property
    def origins(self) -> list[str]:
        """Those of its features and vocabularies."""
        return self.required_columns

    @property
    def vocabularies(self) -> list[Vocabulary]:
        return []

    def known_levels(self, column: str) -> Iterable[str]:
        """The keys of a category that it tells apart. It treats all others alike, but a blank."""
        return [key for v in self.vocabularies if v.column == column for key in v.codes]

    @property
    def export_obstacle(self) -> str | None:
        """Why a graph that sees one row at a time cannot compute it, and what to do about that."""
        if not (names := self.history_columns):
            return None
        return (
            f"it takes {listing(n for n in names if n not in self.required_columns) or 'values'} "
            "from earlier rows. Train with the earlier values as columns"
        )

    @property
    def number_columns(self) -> list[str]:
        """The columns that are features as they are."""
        return []

    @property
    def partners(self) -> set[str]:
        """The columns that it reads only as the `partner` of a feature."""
        return set()

    @property
    def words(self) -> dict[str, list[str]]:
        """For each column that it reads as text, the words that it knows, the weightiest first."""
        return {}

    @property
    def history_columns(self) -> list[str]:
        """The columns whose values in other rows a row's features draw on."""
        return []

    def with_history(self, rows: Rows) -> Self:
        """The step, knowing the `history_columns` of all rows that it is about to transform."""
        return self

    def training_arrays(self, prepared: Prepared) -> dict[str, np.ndarray]:
        """What a model needs of the table beside the matrix, as `Dataset.arrays`."""
        return {}

    def future_rows(self) -> Rows | None:
        """The rows that follow the stored history, if the step has one."""
        return None

    @property
    def series_columns(self) -> list[str]:
        """The columns that tell series apart."""
        return []

    @property
    def scales_target(self) -> bool:
        """Whether its exposure only puts rows on one scale, so that a larger one weighs no more."""
        return False

    def describe(self) -> list[str]:
        """What it found out about the table, for the user to check."""
        return []

    def fit_warnings(self, used: set[str]) -> Iterator[str]:
        """`used` names the features that varied in training."""
        yield from ()

    def gap_warning(
        self, origin: str, rows: int, was_complete: bool, examples: list[str]
    ) -> str | None:
        """For rows to predict that lack the features of one of this step's origins."""
        if not was_complete:
            return None
        return (
            f"{origin!r} is blank in {counted(rows, 'row')}, unlike in training. A typical value "
            "stands in."
        )
