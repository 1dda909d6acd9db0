"""Noticing when the rows to predict are unlike the training rows."""

from collections import Counter, defaultdict

import numpy as np

from tabfit.errors import counted, listing
from tabfit.features.vocabulary import UNKNOWN
from tabfit.predictor.predictor import Batch, Predictor, missing_history

# A population stability index above this is commonly taken as a large shift.
LARGE_SHIFT = 0.25
FEWEST_ROWS = 100
MOST_NOTES = 8


class Drift:
    def __init__(self, predictor: Predictor) -> None:
        self._profiles = predictor.spec.profiles
        self._vocabularies = predictor.features.vocabularies
        self._rows = self._without_history = 0
        self._outside: Counter[str] = Counter()
        self._unseen: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = {}
        self._counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(1))

    def observe(self, batch: Batch) -> None:
        rows = batch.rows
        self._rows += len(rows)
        self._without_history += batch.without_history
        # Shares are well known from a part of a large batch.
        stride = len(rows) // 5000 | 1
        for name, profile in self._profiles.items():
            values = rows.values[name]
            self._outside[name] += int(((values < profile.low) | (values > profile.high)).sum())
            self._counts[name] = self._counts[name] + profile.counts(values[::stride])
        for at, own in enumerate(self._vocabularies, start=-len(self._vocabularies)):
            codes, levels, name = batch.x[:, at].astype(int), rows.levels[own.column], own.column
            if (unseen := codes == UNKNOWN).any():
                self._unseen[name] += int(unseen.sum())
                examples = [levels.keys[code] for code in np.unique(levels.codes[unseen])[:3]]
                self._examples.setdefault(name, examples)
            others = len(own.shares)
            bins = np.where(unseen, others, np.minimum(codes, others))
            self._counts[name] = self._counts[name] + np.bincount(bins, minlength=others + 1)

    def notes(self) -> list[str]:
        notes = [
            f"{name!r} has a category that training never saw in {counted(count, 'row')}, such as "
            f"{listing(self._examples[name])}; it counts as an average one."
            for name, count in self._unseen.most_common(MOST_NOTES)
        ]
        if outside := (+self._outside).most_common():
            names = ", ".join(
                f"{name!r} ({counted(count, 'row')})" for name, count in outside[:MOST_NOTES]
            )
            more = f" and {len(outside) - MOST_NOTES} more" if len(outside) > MOST_NOTES else ""
            notes.append(f"Outside the training range: {names}{more}.")
        if self._rows >= FEWEST_ROWS and (drifted := self._drifted()):
            notes.append(f"Drifted from the training rows: {listing(drifted)}.")
        if self._without_history:
            notes.append(missing_history(self._without_history))
        return notes

    def _drifted(self) -> list[str]:
        trained = {name: profile.shares for name, profile in self._profiles.items()}
        trained |= {own.column: [*own.shares, 1 - sum(own.shares)] for own in self._vocabularies}
        shifts = {}
        for name, shares in trained.items():
            counts = self._counts[name]
            then, now = np.array(shares) + 0.005, counts / counts.sum() + 0.005
            by_chance = 2 * len(shares) / counts.sum()
            shifts[name] = float(((now - then) * np.log(now / then)).sum()) - by_chance
        drifted = [name for name, shift in shifts.items() if shift > LARGE_SHIFT]
        return sorted(drifted, key=lambda name: -shifts[name])
