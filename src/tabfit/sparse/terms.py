"""The terms that a column gives a row, and their products for a pair of columns."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from tabfit.arrays import take
from tabfit.reading.rows import Levels, Rows
from tabfit.records import FrozenRecord
from tabfit.sparse.ngrams import Bag, ngrams, one_hot, words

# Between the two terms of a pair. No cell holds one after parsing.
PAIR_MARK = "\n"


class Analyzer(FrozenRecord):
    """Turns the cells of one column into terms, as in scikit-learn's vectorizers."""

    column: str
    unit: Literal["ngrams", "words", "level", "window"]
    size: int | None = None
    """The leading characters of a level that count, or the bins in a window."""
    edges: list[float] = []
    """Of a number's bins. Windows overlap, so a value shares most with its neighbours."""

    @property
    def reads_words(self) -> bool:
        """If not, every row has equally many terms, and `places` finds them."""
        return self.unit in ("ngrams", "words")

    @property
    def value(self) -> float:
        """Of each of a row's terms, unless it reads words."""
        return (self.size or 1) ** -0.5 if self.unit == "window" else 1

    def places(self, rows: Rows, known: Mapping[str, int]) -> np.ndarray:
        """[terms of a row, rows]: their places in `known`, or -1."""
        if self.unit == "level":
            return rows.levels[self.column].places(known, self.size)[None]
        windows = range(len(self.edges) + (self.size or 1))
        return take([*(known.get(str(at), -1) for at in windows), -1], self._windows(rows))

    def bag(self, rows: Rows) -> Bag:
        if self.unit == "window":
            windows, width = self._windows(rows).T, len(self.edges) + (self.size or 1)
            places = np.nonzero(windows >= 0)[0], windows[windows >= 0]
            matrix = csr_array((np.full(len(places[0]), self.value), places), (len(rows), width))
            return Bag(matrix, pa.array(np.arange(width)).cast(pa.string()))
        codes, keys = distinct(rows.levels[self.column])
        if self.unit == "level":
            cut = pa.array([key[: self.size] for key in keys], pa.string()).dictionary_encode()
            return Bag(one_hot(cut.indices.to_numpy()[codes], len(cut.dictionary)), cut.dictionary)
        matrix, terms = (ngrams if self.unit == "ngrams" else words)(keys)
        return Bag(matrix[codes], terms)

    def _windows(self, rows: Rows) -> np.ndarray:
        """[size, rows]: those that each number lies in; -1 if it is missing."""
        values = rows.values[self.column]
        # In single precision, so that a file of float32 falls into the same bins.
        with np.errstate(over="ignore"):
            bins = np.searchsorted(np.array(self.edges, np.float32), values.astype(np.float32))
        return np.where(np.isnan(values), -1, bins + np.arange(self.size or 1)[:, None])


def distinct(levels: Levels) -> tuple[np.ndarray, list[str]]:
    """Codes and keys, without the keys that no row has."""
    codes, used = pd.factorize(levels.codes)
    return codes, [levels.keys[code] for code in used.tolist()]


def bag_of(analyzers: Sequence[Analyzer], rows: Rows) -> Bag:
    return reduce(crossed, (analyzer.bag(rows) for analyzer in analyzers))


def crossed(left: Bag, right: Bag) -> Bag:
    """A term for each pair of terms that a row has: the row-wise Kronecker product."""
    entries, width = left.matrix.tocsr().tocoo(), np.int64(max(1, len(right.terms)))
    partners = right.matrix.tocsr()[entries.row].tocoo()
    codes, pairs = pd.factorize(entries.col[partners.row] * width + partners.col)
    matrix = csr_array(
        (entries.data[partners.row] * partners.data, (entries.row[partners.row], codes)),
        (left.matrix.shape[0], len(pairs)),
    )
    halves = left.terms.take(pairs // width), right.terms.take(pairs % width)
    return Bag(matrix, pc.binary_join_element_wise(*halves, PAIR_MARK))
