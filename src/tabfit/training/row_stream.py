"""The order in which members see their rows."""

from collections.abc import Sequence

import numpy as np

from tabfit.features.dataset import Dataset

PADDING = -1
# Neighbouring rows are read together, up to this size.
RUN_BYTES = 1 << 15


class RowStream:
    """An endless order of rows. Any stretch can be made again, so training can resume."""

    def __init__(self, rows: np.ndarray, seed: Sequence[int] | None, padded_to: int) -> None:
        """Without a seed the rows come in file order, and an epoch ends with a short batch."""
        self._seed = seed
        padding = 0 if seed else -len(rows) % padded_to
        self._rows = np.pad(rows, (0, padding), constant_values=PADDING) if padding else rows
        self._epoch, self._order = -1, self._rows

    def stretch(self, start: int, stop: int) -> np.ndarray:
        size = len(self._rows)
        if self._seed is None:
            return self._rows[np.arange(start, stop) % size]
        pieces = []
        for epoch in range(start // size, (stop - 1) // size + 1):
            if epoch != self._epoch:
                random = np.random.default_rng([*self._seed, epoch])
                self._epoch, self._order = epoch, random.permutation(self._rows)
            pieces.append(self._order[max(start - epoch * size, 0) : stop - epoch * size])
        return np.concatenate(pieces)


def window_rows(dataset: Dataset, windows: int, number: int) -> np.ndarray:
    """A random share of a large table's training rows. So many windows in turn cover them all."""
    count, run = len(dataset.x), max(1, RUN_BYTES // dataset.x[0].nbytes)
    epoch, turn = divmod(number, windows)
    starts = np.random.default_rng(epoch).permutation(np.arange(0, count, run))[turn::windows]
    rows = np.add.outer(np.sort(starts), np.arange(run)).ravel()
    rows = rows[rows < count]
    return rows[dataset.fold[rows] >= 0].astype(np.int32)
