"""The training rows as sparse matrices, without the terms that too few rows have."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from scipy.sparse import csr_array, hstack

from tabfit.reading.rows import Rows, are_usable
from tabfit.sampling import MIN_STORED_ROWS
from tabfit.sparse.ngrams import Bag
from tabfit.sparse.product import Product, Sparse
from tabfit.sparse.terms import Analyzer, crossed

MOST_TERMS = 50_000
MOST_COVARIATES, KNOTS = 24, 8


class Design(NamedTuple):
    x: Sparse
    terms: list[str]
    scale: np.ndarray
    """What each term's column was multiplied by."""


class Designs:
    """Builds the matrix of each effect, and analyses each column once."""

    def __init__(self, rows: Rows, weight: np.ndarray) -> None:
        self.rows, self._weight = rows, weight
        self._bags: dict[str, Bag] = {}

    def of(self, *analyzers: Analyzer) -> Design:
        first, *others = map(self._bag, analyzers)
        matrix, terms = _frequent(crossed(first, *others)) if others else first
        scale = np.ones(len(terms))
        if analyzers[0].unit == "ngrams" and len(terms):
            shares = (matrix.astype(bool).T @ self._weight / self._weight.sum()).clip(max=1)
            scale = 1 - np.log(shares)  # The inverse document frequency.
            scale /= np.average(scale, weights=shares)
            matrix = matrix.multiply(scale)
        return Design(matrix, terms.to_pylist(), scale)

    def covariates(self, names: list[str], y: np.ndarray) -> csr_array:
        """A curve for each number and a mean for each level, of the columns that tell most."""
        blocks = [
            self.of(Analyzer(column=name, unit="level")).x.tocsr()
            if name in self.rows.levels
            else _linear_splines(self.rows.values[name])
            for name in names
        ]
        explained = [((x.T @ y) ** 2 / (x.sum(axis=0) + 1)).sum() for x in blocks]
        best = [blocks[at] for at in np.argsort(explained)[::-1][:MOST_COVARIATES]]
        return hstack([csr_array((len(y), 1)), *best], format="csr")

    def _bag(self, analyzer: Analyzer) -> Bag:
        if analyzer.unit == "window":  # Quick to build, and too many to keep.
            return _frequent(analyzer.bag(self.rows))
        if (key := analyzer.model_dump_json()) not in self._bags:
            self._bags[key] = _frequent(analyzer.bag(self.rows))
        return self._bags[key]


def _frequent(bag: Bag) -> Bag:
    """Commonest first, then by spelling, so that the order tells nothing about any row."""
    counts = _row_counts(bag.matrix)
    kept = np.flatnonzero(counts >= MIN_STORED_ROWS)
    kept = kept[pc.sort_indices(bag.terms.take(kept)).to_numpy()]
    kept = kept[np.argsort(-counts[kept], kind="stable")[:MOST_TERMS]]
    return Bag(bag.matrix[:, kept], bag.terms.take(kept))


def _row_counts(matrix: Sparse) -> np.ndarray:
    """Of each term. For a product, a count of MIN_STORED_ROWS or more may be too high."""
    if not isinstance(matrix, Product):
        return np.bincount(matrix.indices, minlength=matrix.shape[1])
    left, right = matrix.left.astype(bool), matrix.right.astype(bool)
    counts = _row_counts(left)
    rare = np.flatnonzero(counts < MIN_STORED_ROWS)
    counts[rare] = 0
    return counts @ right + _row_counts(left[:, rare] @ right[rare])


def _linear_splines(values: np.ndarray) -> csr_array:
    known = np.flatnonzero(are_usable(values))
    if not len(known):
        return csr_array((len(values), 1))
    knots = np.unique(np.quantile(values[known], np.linspace(0, 1, KNOTS)))
    below, between = np.divmod(np.interp(values[known], knots, np.arange(len(knots))), 1)
    places = np.tile(known, 2), np.append(below, below + 1).astype(int)
    return csr_array((np.append(1 - between, between), places), (len(values), len(knots) + 1))
