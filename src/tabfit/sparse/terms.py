"""The terms that a column gives a row, and their products for a pair of columns."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from tabfit.reading.rows import Levels, Rows
from tabfit.records import FrozenRecord
from tabfit.sparse.ngrams import Bag, ngrams, one_hot, words


class Analyzer(FrozenRecord):
    """Turns the cells of one column into terms, as in scikit-learn's vectorizers."""

    column: str
    unit: Literal["ngrams", "words", "level", "window"]
    size: int | None = None
    """The leading characters of a level that count, or the bins in a window."""
    edges: list[float] = []
    """Of a number's bins. Windows overlap, so a value shares most with its neighbours."""

    def bag(self, rows: Rows) -> Bag:
        if self.unit == "window":
            return _windows(rows.values[self.column], self.edges, self.size or 1)
        codes, keys = distinct(rows.levels[self.column])
        if self.unit == "level":
            cut = pa.array([key[: self.size] for key in keys], pa.string()).dictionary_encode()
            return Bag(one_hot(cut.indices.to_numpy()[codes], len(cut.dictionary)), cut.dictionary)
        matrix, terms = (ngrams if self.unit == "ngrams" else words)(keys)
        return Bag(matrix[codes], terms)


def distinct(levels: Levels) -> tuple[np.ndarray, list[str]]:
    """Codes and keys, without the keys that no row has."""
    codes, used = pd.factorize(levels.codes)
    return codes, [levels.keys[code] for code in used.tolist()]


def bag_of(analyzers: Sequence[Analyzer], rows: Rows) -> Bag:
    return reduce(crossed, (analyzer.bag(rows) for analyzer in analyzers))


def crossed(left: Bag, right: Bag) -> Bag:
    """A term for each pair of terms that a row has: the row-wise Kronecker product."""
    entries, width = left.matrix.tocoo(), np.int64(max(1, len(right.terms)))
    partners = right.matrix[entries.row].tocoo()
    codes, pairs = pd.factorize(entries.col[partners.row] * width + partners.col)
    matrix = csr_array(
        (entries.data[partners.row] * partners.data, (entries.row[partners.row], codes)),
        (left.matrix.shape[0], len(pairs)),
    )
    halves = left.terms.take(pairs // width), right.terms.take(pairs % width)
    return Bag(matrix, pc.binary_join_element_wise(*halves, "\n"))


def _windows(values: np.ndarray, edges: list[float], size: int) -> Bag:
    # In single precision, so that a file of float32 falls into the same bins.
    with np.errstate(over="ignore"):
        bins = np.searchsorted(np.array(edges, np.float32), values.astype(np.float32))
    known = np.flatnonzero(~np.isnan(values))
    places = known.repeat(size), (bins[known, None] + np.arange(size)).ravel()
    width = len(edges) + size
    matrix = csr_array((np.full(len(places[0]), size**-0.5), places), (len(values), width))
    return Bag(matrix, pa.array(np.arange(width)).cast(pa.string()))
