"""The shortcuts of prediction code, for NumPy's arrays and for the traced ones of `tracing`.

Prediction code is also run on arrays that have no values, and record what is done to them. It
therefore assigns to no items, and looks at values only through these functions.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

RowIndex = np.ndarray | slice


def is_traced(array: object) -> bool:
    return not isinstance(array, np.ndarray) and hasattr(array, "__array_function__")


def take(table: Any, index: np.ndarray, axis: int = 0) -> np.ndarray:
    """As `np.take`, which would not notice that only the index is traced."""
    table = np.asarray(table, like=index) if is_traced(index) else np.asanyarray(table)
    return table.take(index, axis)


def stack(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """[arrays, rows], without the Python that `np.stack` runs for each array."""
    return np.concatenate(arrays).reshape(len(arrays), -1)


def find(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value's place in an ascending array; -1 if it is not there."""
    if not len(ordered):
        return np.full(values.shape, -1)
    if not is_traced(values) and values.size > len(ordered) + 2000:  # A hash table pays off.
        return pd.Index(ordered).get_indexer(values.ravel()).reshape(values.shape)
    at = np.searchsorted(ordered[:-1], values)
    return np.where(take(ordered, at) == values, at, -1)


def may_hold(mask: np.ndarray) -> bool:
    """Whether any of it is true, or could be. For skipping work that would change nothing."""
    return is_traced(mask) or bool(np.count_nonzero(mask))


def which_may_hold(masks: np.ndarray) -> Sequence[int]:
    """Of [masks, rows], the places of those that `may_hold`."""
    if is_traced(masks):
        return range(len(masks))
    return np.flatnonzero(masks.any(axis=1)).tolist() if np.count_nonzero(masks) else ()


def possible_values(values: np.ndarray, low: int, high: int) -> np.ndarray:
    """The distinct ones of whole numbers that are NaN or within these bounds."""
    return np.arange(low, high + 1.0) if is_traced(values) else np.unique(values[values == values])


def count_refused(mask: Any) -> int:
    """Of rows that are an error. A graph cannot raise one, so its outputs are NaN there."""
    return mask.refuse() if is_traced(mask) else int(np.count_nonzero(mask))


def where_rows(
    mask: np.ndarray, compute: Callable[[RowIndex], np.ndarray], otherwise: Any = 0.0
) -> Any:
    """As `np.where(mask, compute(all rows), otherwise)`, but computing only the masked rows.

    The rows are the last axis. If none is masked, `otherwise` is returned as it is.
    """
    if is_traced(mask):
        return np.where(mask, compute(slice(None)), otherwise)
    if (count := np.count_nonzero(mask)) == len(mask):
        return compute(slice(None))
    if not count:
        return otherwise
    found = compute(rows := np.flatnonzero(mask))
    result = np.full((*found.shape[:-1], len(mask)), otherwise, found.dtype)
    result[..., rows] = found
    return result


def in_pieces(
    compute: Callable[..., tuple[np.ndarray, ...]], arrays: Sequence[np.ndarray], size: int
) -> tuple[np.ndarray, ...]:
    """As `compute(*arrays)`, on so many rows at a time that they stay in the cache.

    The rows are the first axis of the arrays, and the last axis of the results.
    """
    if (count := len(arrays[0])) <= size or any(map(is_traced, arrays)):
        return compute(*arrays)
    results: list[np.ndarray] = []
    for start in range(0, count, size):
        parts = compute(*(array[start : start + size] for array in arrays))
        results = results or [np.empty((*part.shape[:-1], count), part.dtype) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[..., start : start + size] = part
    return tuple(results)
