"""Noticing when the rows to predict are unlike the training rows. Every interface reports it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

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


class InputChecks:
    def __init__(self, features: Features, profiles: Mapping[str, Profile]) -> None:
        self._features, self._profiles = features, profiles
        self._rows = self._new_subjects = 0
        self._outside: Counter[str] = Counter()
        self._gaps: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = {}
        self._counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(1))
        ends = np.array([[p.low, p.high] for p in profiles.values()]).reshape(-1, 2)
        self._low, self._high = (ends + np.diff(ends) * [-RANGE_MARGIN, RANGE_MARGIN]).T[..., None]

    def observe(self, rows: Rows, matrix: Matrix) -> None:
        self._rows += len(rows)
        self._new_subjects += int(self._features.are_new_subjects(matrix.x).sum())
        self._gaps.update({origin: int(gaps.sum()) for origin, gaps in matrix.gaps.items()})
        for name in matrix.gaps.keys() & rows.levels.keys() - self._examples.keys():
            levels = rows.levels[name]
            codes = np.unique(levels.codes[matrix.gaps[name]])[:3]
            self._examples[name] = [levels.keys[code] or "(blank)" for code in codes]
        if self._profiles:
            values = np.array([rows.values[name] for name in self._profiles])
            outside = ((values < self._low) | (values > self._high)).sum(axis=1)
            self._outside.update(dict(zip(self._profiles, outside.tolist(), strict=True)))
        if self._rows >= FEWEST_ROWS:
            self._count(rows, matrix.x)

    def _count(self, rows: Rows, x: np.ndarray) -> None:
        stride = len(rows) // 5000 | 1  # Shares are well known from a part of a large batch.
        for name, profile in self._profiles.items():
            self._counts[name] = self._counts[name] + profile.counts(rows.values[name][::stride])
        vocabularies = self._features.vocabularies
        for at, vocabulary in enumerate(vocabularies, start=-len(vocabularies)):
            codes, others = x[::stride, at].astype(int), len(vocabulary.shares)
            bins = np.where(codes == UNKNOWN, others, np.minimum(codes, others))
            name = vocabulary.column
            self._counts[name] = self._counts[name] + np.bincount(bins, minlength=others + 1)

    def warnings(self) -> list[str]:
        found = list(dict.fromkeys(self._gap_warnings()))[:MOST_NOTES]
        if self._new_subjects and (subjects := self._features.subjects) and subjects.known:
            found.append(
                f"In {counted(self._new_subjects, 'row')} the subject "
                f"({listing(subjects.columns)}) is new to the model, so the error for new "
                "subjects applies."
            )
        if outside := (+self._outside).most_common():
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
        for origin, count in self._gaps.most_common():
            step, was_complete = features.step_of(origin), origin in features.complete
            examples = self._examples.get(origin, [])
            if origin != id_column and (
                text := step.gap_warning(origin, count, was_complete, examples)
            ):
                yield text

    def drifted(self) -> list[str]:
        """The columns whose distribution has shifted, the most first."""
        if not self._counts:
            return []
        trained = {name: profile.shares for name, profile in self._profiles.items()}
        trained |= {v.column: [*v.shares, 1 - sum(v.shares)] for v in self._features.vocabularies}
        shifts = {}
        for name, shares in trained.items():
            counts = self._counts[name]
            then, now = np.array(shares) + 0.005, counts / counts.sum() + 0.005
            by_chance = 2 * len(shares) / counts.sum()
            shifts[name] = float(((now - then) * np.log(now / then)).sum()) - by_chance
        drifted = [name for name, shift in shifts.items() if shift > LARGE_SHIFT]
        return sorted(drifted, key=lambda name: -shifts[name])
