"""Columns of categories: which levels are stored, and a flag for the others."""

from collections import Counter
from collections.abc import Iterator
from typing import Self

import numpy as np

from tabfit.errors import counted, listing
from tabfit.reading.rows import Rows
from tabfit.sampling import MIN_STORED_ROWS
from tabfit.steps import (
    UNKNOWN,
    FeatureStep,
    RawFeature,
    TrainingSample,
    Vocabulary,
)

MAX_LEVELS = 50_000
# A column with more levels may hold names, so its rare levels are not stored.
MAX_PLAIN_LEVELS = 32


class CategoryStep(FeatureStep):
    order = 3

    categories: list[Vocabulary]
    with_rare_levels: list[str] = []
    """The columns in which training rows had levels that are not stored."""

    @classmethod
    def fit(cls, sample: TrainingSample) -> Self | None:
        fitted = [_fit_vocabulary(name, sample) for name in sample.columns("category")]
        if not (categories := [vocabulary for vocabulary in fitted if vocabulary]):
            return None
        rare = [v.column for v in categories if _is_unknown(v, sample.rows).any()]
        return cls(categories=categories, with_rare_levels=rare)

    def transform(self, rows: Rows) -> Iterator[RawFeature]:
        for vocabulary in self.categories:
            if (name := vocabulary.column) in self.with_rare_levels:
                flags = _is_unknown(vocabulary, rows).astype(np.float64)
                yield RawFeature(f"{name} is rare", name, flags, is_signal=True)

    @property
    def required_columns(self) -> list[str]:
        return [vocabulary.column for vocabulary in self.categories]

    @property
    def vocabularies(self) -> list[Vocabulary]:
        return self.categories

    def gap_warning(
        self, origin: str, rows: int, was_complete: bool, examples: list[str]
    ) -> str | None:
        if not was_complete:
            return None
        return (
            f"{origin!r} has a category that training never saw, or hardly, in "
            f"{counted(rows, 'row')}, such as {listing(examples)}; it counts as an average one."
        )


def _is_unknown(vocabulary: Vocabulary, rows: Rows) -> np.ndarray:
    return vocabulary.encode(rows.levels[vocabulary.column]) == UNKNOWN


def _fit_vocabulary(name: str, sample: TrainingSample) -> Vocabulary | None:
    levels = sample.rows.levels[name]
    if len(counts := levels.counts()) < 2:
        return None
    weights: Counter[str] = Counter()
    for key, weight in zip(levels.keys, np.bincount(levels.codes, sample.weight), strict=False):
        weights[key] += weight
    fewest = MIN_STORED_ROWS if len(counts) > MAX_PLAIN_LEVELS else 1
    stored = (key for key, count in counts.items() if count >= fewest)
    if not (keys := sorted(stored, key=lambda key: (-weights[key], key))[:MAX_LEVELS]):
        return None
    one_hot, shown = (
        keys[: sample.settings.features.one_hot_levels],
        sample.schema.column(name).shown,
    )
    return Vocabulary(
        column=name,
        keys=keys,
        shares=[weights[key] / sample.weight.sum() for key in one_hot],
        labels=[shown(key) or "(missing)" for key in one_hot],
    )
