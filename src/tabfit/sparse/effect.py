"""A fitted effect of text or ids, as a model stores it."""

from functools import cached_property
from typing import Literal, Self

import numpy as np

from tabfit.reading.rows import Rows
from tabfit.records import FrozenRecord
from tabfit.sparse.terms import Analyzer, bag_of

# Rows are analysed in pieces of about this many characters, which bounds the memory.
PIECE_CHARACTERS = 2_000_000
DECIMALS = 5


class Lookup(FrozenRecord):
    """A table with weights for each term of a column, or of a pair of columns."""

    analyzers: list[Analyzer]
    terms: list[str] = []
    weights: list[list[float]] = []
    """[components, terms]."""

    def embed(self, rows: Rows) -> np.ndarray:
        """[rows, components]: the sum over each row's terms. Unknown terms add nothing."""
        columns = [a.column for a in self.analyzers]
        rows, pieces = rows.only(columns), [np.empty((0, len(self.weights)))]
        lengths = np.ones(len(rows))
        for levels in rows.levels.values():
            lengths += np.array(list(map(len, levels.keys)))[levels.codes]
        ends = np.flatnonzero(np.diff(lengths.cumsum() // PIECE_CHARACTERS)) + 1
        for index in np.split(np.arange(len(rows)), ends) if len(rows) else ():
            matrix, terms = bag_of(self.analyzers, rows.take(index))
            places, table = self._table
            found = np.array([places.get(term, -1) for term in terms.to_pylist()], dtype=int)
            pieces.append(matrix @ table[found])
        return np.concatenate(pieces)

    @property
    def words(self) -> list[str]:
        """The stored terms that are words or pairs of words, the weightiest first."""
        if self.analyzers[0].unit != "ngrams":
            return []
        order = np.argsort(-np.abs(self.weights[0]))
        terms = (self.terms[at] for at in order if not self.terms[at][0].isspace())
        return [t for t in terms if " " not in t or all(word[0].isalnum() for word in t.split())]

    @cached_property
    def _table(self) -> tuple[dict[str, int], np.ndarray]:
        """Each term's row in the weights, whose last row is zeros."""
        weights = np.pad(np.array(self.weights).T, ((0, 1), (0, 0)))
        return {term: at for at, term in enumerate(self.terms)}, weights


class Effect(FrozenRecord):
    form: Literal["sum", "frequency", "product"]
    """Of a row's terms, the sum of the weights or the log count; or two ids' dot product."""
    lookups: list[Lookup]
    penalty: float
    offset: float = 0

    @property
    def origin(self) -> str:
        return self.columns[0]

    @property
    def columns(self) -> list[str]:
        return [analyzer.column for lookup in self.lookups for analyzer in lookup.analyzers]

    @property
    def name(self) -> str:
        """Effects of one name add up to one feature."""
        return (
            f"{' × '.join(self.columns)}: {'log count' if self.form == 'frequency' else 'effect'}"
        )

    def values(self, rows: Rows) -> np.ndarray:
        embedded = [lookup.embed(rows) for lookup in self.lookups]
        return np.prod(embedded, axis=0).sum(axis=1) - self.offset

    def with_weights(self, terms: list[list[str]], tables: list[np.ndarray], offset: float) -> Self:
        """For each lookup, its terms and their weights as [terms, components]."""
        lookups = [
            lookup.replace(terms=names, weights=table.T.astype(float).round(DECIMALS).tolist())
            for lookup, names, table in zip(self.lookups, terms, tables, strict=True)
        ]
        return self.replace(lookups=lookups, offset=offset)
