"""A fitted effect of text or ids, as a model stores it."""

from functools import cached_property
from math import prod
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfit.arrays import find, take
from tabfit.reading.rows import Rows
from tabfit.records import FrozenRecord
from tabfit.sparse.terms import PAIR_MARK, Analyzer, bag_of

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
        if any(analyzer.reads_words for analyzer in self.analyzers):
            return self._embed_words(rows)
        places = [
            a.places(rows, known) for a, known in zip(self.analyzers, self.halves, strict=True)
        ]
        codes, table = self._by_code
        value = prod(analyzer.value for analyzer in self.analyzers)
        return take(table, find(codes, self._code(places))).sum(axis=0) * value

    @cached_property
    def halves(self) -> list[dict[str, int]]:
        """For each analyzer, its parts of the terms, numbered."""
        halves: list[dict[str, int]] = [{} for _ in self.analyzers]
        for term in self.terms:
            for known, half in zip(halves, term.split(PAIR_MARK), strict=True):
                known.setdefault(half, len(known))
        return halves

    def _code(self, places: list[Any]) -> Any:
        """One number for the places of a term's halves."""
        code = 0
        for known, place in zip(self.halves, places, strict=True):
            code = code * (len(known) + 1) + place + 1
        return code

    @cached_property
    def _by_code(self) -> tuple[np.ndarray, np.ndarray]:
        """The terms' codes in ascending order, and their weights with a last row of zeros."""
        split = [term.split(PAIR_MARK) for term in self.terms]
        places = [[known[halves[at]] for halves in split] for at, known in enumerate(self.halves)]
        order = np.argsort(codes := self._code(list(np.array(places, dtype=np.intp))))
        return codes[order], self._table[[*order, -1]]

    def _embed_words(self, rows: Rows) -> np.ndarray:
        columns = [a.column for a in self.analyzers]
        rows, pieces = rows.only(columns), [np.empty((0, len(self.weights)))]
        lengths = np.ones(len(rows))
        for levels in rows.levels.values():
            lengths += np.array(list(map(len, levels.keys)))[levels.codes]
        ends = np.flatnonzero(np.diff(lengths.cumsum() // PIECE_CHARACTERS)) + 1
        for index in np.split(np.arange(len(rows)), ends) if len(rows) else ():
            matrix, terms = bag_of(self.analyzers, rows.take(index))
            pieces.append(matrix @ self._weights_of(terms))
        return np.concatenate(pieces)

    @property
    def words(self) -> list[str]:
        """The stored terms that are words or pairs of words, the weightiest first."""
        if self.analyzers[0].unit != "ngrams":
            return []
        order = np.argsort(-np.abs(self.weights[0]))
        terms = (self.terms[at] for at in order if not self.terms[at][0].isspace())
        return [t for t in terms if " " not in t or all(word[0].isalnum() for word in t.split())]

    def _weights_of(self, terms: pa.Array) -> np.ndarray:
        places, stored = self._places
        if len(terms) < len(stored) / 4:  # Arrow is quicker, but hashes `stored` at each call.
            return self._table[[places.get(term, -1) for term in terms.to_pylist()]]
        return self._table[pc.index_in(terms, stored).fill_null(-1).to_numpy()]

    @cached_property
    def _places(self) -> tuple[dict[str, int], pa.Array]:
        """Each term's row in `_table`, for Python and for Arrow."""
        return {term: at for at, term in enumerate(self.terms)}, pa.array(self.terms, pa.string())

    @cached_property
    def _table(self) -> np.ndarray:
        """[terms, components], with a last row of zeros."""
        return np.pad(np.array(self.weights).T, ((0, 1), (0, 0)))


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
        product: Any = prod(lookup.embed(rows) for lookup in self.lookups)
        return product.sum(axis=1) - self.offset

    def with_weights(self, terms: list[list[str]], tables: list[np.ndarray], offset: float) -> Self:
        """For each lookup, its terms and their weights as [terms, components]."""
        lookups = [
            lookup.replace(terms=names, weights=table.T.astype(float).round(DECIMALS).tolist())
            for lookup, names, table in zip(self.lookups, terms, tables, strict=True)
        ]
        return self.replace(lookups=lookups, offset=offset)
