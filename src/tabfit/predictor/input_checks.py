"""Noticing when the rows to predict are unlike the training rows. Every interface reports it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tabfit.errors import counted, listing
from tabfit.features.pipeline import Features, Matrix
from tabfit.features.scaling import Profile
from tabfit.reading.rows import Rows
from tabfit.steps import UNKNOWN

# A population stability index above this is commonly taken as a large shift.
LARGE_SHIFT = 0.25
FEWEST_ROWS = 100
# Fresh rows like the training rows pass their extremes by a little now and then.
RANGE_MARGIN = 0.1
MOST_NOTES = 8
# Shares are well known from this many rows of a batch.
SAMPLE_ROWS = 2000


@dataclass
class Findings:
    """What was counted in some rows."""

    rows: int = 0
    new_subjects: int = 0
    outside: dict[str, int] = field(default_factory=dict)
    gaps: dict[str, int] = field(default_factory=dict)
    examples: dict[str, list[str]] = field(default_factory=dict)
    """Of the levels that are gaps."""
    bins: dict[str, np.ndarray] = field(default_factory=dict)
    """For each column, how many rows of a sample fall into each bin of its profile."""
    short: tuple[Rows, np.ndarray] | None = None
    """Too few rows to tell drift by, which get their bins only if others came before."""


def tolerated_ranges(profiles: Mapping[str, Profile]) -> np.ndarray:
    """[columns, 2] of the least and the greatest value that gets no warning."""
    ends = np.array([[p.low, p.high] for p in profiles.values()]).reshape(-1, 2)
    return ends + np.diff(ends) * [-RANGE_MARGIN, RANGE_MARGIN]


class InputChecks:
    """Threads may `examine` batches at once; one thread then has to `add` what they found."""

    def __init__(
        self, features: Features, profiles: Mapping[str, Profile], ranges: np.ndarray
    ) -> None:
        self._features, self._profiles, self._ranges = features, profiles, ranges
        self._total = Findings()

    def observe(self, rows: Rows, matrix: Matrix) -> None:
        self.add(self.examine(rows, matrix))

    def examine(self, rows: Rows, matrix: Matrix) -> Findings:
        found = Findings(len(rows), outside=self._outside(rows))
        if self._features.subjects:
            found.new_subjects = int(self._features.are_new_subjects(matrix.x).sum())
        for origin, gaps in matrix.gaps.items():
            found.gaps[origin] = int(np.count_nonzero(gaps))
            if (levels := rows.levels.get(origin)) and origin not in self._total.examples:
                codes = np.unique(levels.codes[gaps])[:3]
                found.examples[origin] = [levels.keys[code] or "(blank)" for code in codes]
        if len(rows) >= FEWEST_ROWS:
            found.bins = self._bins(rows, matrix.x)
        else:
            found.short = rows, matrix.x
        return found

    def add(self, found: Findings) -> None:
        total = self._total
        total.rows += found.rows
        total.new_subjects += found.new_subjects
        total.examples = found.examples | total.examples
        _add_counts(total.outside, found.outside)
        _add_counts(total.gaps, found.gaps)
        is_due = total.rows >= FEWEST_ROWS
        _add_counts(total.bins, self._bins(*found.short) if found.short and is_due else found.bins)

    def _outside(self, rows: Rows) -> dict[str, int]:
        if not self._profiles:
            return {}
        values = np.array([rows.values[name] for name in self._profiles])
        outside = (values < self._ranges[:, :1]) | (values > self._ranges[:, 1:])
        if not np.count_nonzero(outside):
            return {}
        counts = (int(np.count_nonzero(column)) for column in outside)
        return {name: count for name, count in zip(self._profiles, counts, strict=True) if count}

    def _bins(self, rows: Rows, x: np.ndarray) -> dict[str, np.ndarray]:
        stride = len(rows) // SAMPLE_ROWS | 1
        found = {name: p.counts(rows.values[name][::stride]) for name, p in self._profiles.items()}
        vocabularies = self._features.vocabularies
        for at, vocabulary in enumerate(vocabularies, start=-len(vocabularies)):
            codes, others = x[::stride, at].astype(int), len(vocabulary.shares)
            bins = np.where(codes == UNKNOWN, others, np.minimum(codes, others))
            found[vocabulary.column] = np.bincount(bins, minlength=others + 1)
        # Each stands for those that were skipped, so that a short last batch weighs no more.
        return {name: counts * stride for name, counts in found.items()}

    def warnings(self) -> list[str]:
        total = self._total
        found = list(dict.fromkeys(self._gap_warnings()))[:MOST_NOTES] if total.gaps else []
        if total.new_subjects and (subjects := self._features.subjects) and subjects.known:
            found.append(
                f"In {counted(total.new_subjects, 'row')} the subject "
                f"({listing(subjects.columns)}) is new to the model, so the error for new "
                "subjects applies."
            )
        if outside := _most_first(total.outside):
            names = ", ".join(
                f"{n!r} ({counted(count, 'row')})" for n, count in outside[:MOST_NOTES]
            )
            more = f" and {len(outside) - MOST_NOTES} more" if len(outside) > MOST_NOTES else ""
            found.append(f"Outside the training range: {names}{more}.")
        if drifted := self.drifted():
            found.append(f"Drifted from the training rows: {listing(drifted)}.")
        return found

    def _gap_warnings(self) -> Iterator[str]:
        features = self._features
        id_column = features.subjects and features.subjects.id_column
        for origin, count in _most_first(self._total.gaps):
            step, was_complete = features.step_of(origin), origin in features.complete
            examples = self._total.examples.get(origin, [])
            if origin != id_column and (
                text := step.gap_warning(origin, count, was_complete, examples)
            ):
                yield text

    def drifted(self) -> list[str]:
        """The columns whose distribution has shifted, the most first."""
        if not self._total.bins:
            return []
        trained = {name: profile.shares for name, profile in self._profiles.items()}
        trained |= {v.column: [*v.shares, 1 - sum(v.shares)] for v in self._features.vocabularies}
        shifts = {}
        for name, shares in trained.items():
            counts = self._total.bins[name]
            then, now = np.array(shares) + 0.005, counts / counts.sum() + 0.005
            by_chance = 2 * len(shares) / counts.sum()
            shifts[name] = float(((now - then) * np.log(now / then)).sum()) - by_chance
        drifted = [name for name, shift in shifts.items() if shift > LARGE_SHIFT]
        return sorted(drifted, key=lambda name: -shifts[name])


def _add_counts(totals: dict[str, Any], counts: Mapping[str, Any]) -> None:
    for name, count in counts.items():
        totals[name] = totals.get(name, 0) + count


def _most_first(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: -item[1])
