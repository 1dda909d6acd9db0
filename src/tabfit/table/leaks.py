"""Finding columns that give the target away: copies, multiples, bands, sums and products."""

import json

import numpy as np
import pandas as pd

from tabfit.errors import listing
from tabfit.reading.rows import Rows, are_usable
from tabfit.reading.schema import Schema
from tabfit.sampling import subsample
from tabfit.settings.schema import Settings

JUDGED_ROWS, FEWEST_ROWS = 3000, 20
# The share of the target's variance that an exact formula may leave, and that a noisy copy may.
UNEXPLAINED, UNEXPLAINED_BY_COPY = 1e-4, 2e-3
MOST_COLUMNS = 4


def find_leak(rows: Rows, schema: Schema) -> list[str]:
    """Each column that gives the target away alone, and a few others that do so together."""
    rows = rows.take(subsample(np.arange(len(rows)), JUDGED_ROWS))
    y = rows.values[schema.target]
    features = schema.with_role("feature")
    if len(y) < FEWEST_ROWS or not y.std() or len(features) < 2:
        return []
    # By target, with ties at random, so that the order of the file does not look like bands.
    order = np.lexsort((np.random.default_rng(0).random(len(y)), y))
    rows, y = rows.take(order), y[order]
    leaks, numbers = [], {}
    for column in features:
        if column.has_levels:
            levels = rows.levels[column.name]
            codes = pd.factorize(np.array(levels.keys, dtype=object))[0][levels.codes]
            known = ~levels.are_blank()
            if _is_banded(codes[known], y[known]) or _is_set_by_level(codes, y):
                leaks.append(column.name)
            continue
        x = rows.values[column.name]
        known = are_usable(x)
        if known.sum() < FEWEST_ROWS or not np.ptp(x[known]) or not np.ptp(y[known]):
            continue
        # A target that grows with time follows its date, but is not copied from it.
        is_date = column.name in schema.date_columns
        if not is_date and (_is_copy(x[known], y[known]) or _is_banded(x[known], y[known])):
            leaks.append(column.name)
        elif known.mean() > 0.5:
            numbers[column.name] = np.where(known, x, np.nan)
    leaks += _formula(pd.DataFrame(numbers), y)
    return [column.name for column in features if column.name in leaks]


def _is_copy(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether x is mostly y itself, a multiple of it with a little noise, or in its order.

    `y` is ascending.
    """
    if np.mean(x == y) > 0.8:
        # Two costs are often both 0, so the commonest target is no evidence.
        values, counts = np.unique(y, return_counts=True)
        telling = y != values[counts.argmax()]
        if telling.sum() >= FEWEST_ROWS and np.mean(x[telling] == y[telling]) > 0.8:
            return True
    third = len(y) // 3
    low, high = np.sort(x[:third]), np.sort(x[-third:])
    few = third // 10
    if low[-1 - few] > high[few] and high[-1 - few] > low[few]:
        return False  # Most columns end here: x is alike for the lowest and the highest targets.
    ranks = pd.DataFrame({"x": x, "y": y}).rank().to_numpy()
    by_rank, by_value = np.corrcoef(ranks.T)[0, 1] ** 2, np.corrcoef(x, y)[0, 1] ** 2
    if max(by_rank, by_value) > 1 - UNEXPLAINED_BY_COPY and by_rank > 0.7:
        return True
    both = (x != 0) & (y != 0)
    if both.sum() < max(FEWEST_ROWS, 0.9 * np.count_nonzero(y)):
        return False
    ratios, sizes = (np.quantile(v[both], [0.1, 0.5, 0.9]) for v in (x / np.where(both, y, 1), y))
    noise = (ratios[2] - ratios[0]) / abs(ratios[1])
    return bool(noise < 0.15 and noise * abs(sizes[1]) < 0.3 * (sizes[2] - sizes[0]))


def _is_banded(labels: np.ndarray, y: np.ndarray) -> bool:
    """Whether the labels cut the ascending `y` into ranges, like "cheap" and "dear"."""
    changes = np.flatnonzero(labels[1:] != labels[:-1])
    if not 0 < len(changes) <= len(y) / 5:
        return False
    counts = np.unique(labels, return_counts=True)[1]
    by_chance = len(y) - np.square(counts).sum() / len(y)
    if by_chance < FEWEST_ROWS or len(changes) > len(counts) - 1 + 0.02 * by_chance:
        return False
    # A strong cause also parts the targets, but into clusters with room between them, or into
    # zeros and the rest. Bands touch.
    ends = pd.Series(y).groupby(labels).quantile([0.03, 0.97]).to_numpy().reshape(-1, 2)
    ends = ends[np.argsort(ends[:, 0])]
    widths, step = ends[:, 1] - ends[:, 0], np.median(np.diff(np.unique(y)))
    gaps = ends[1:, 0] - ends[:-1, 1]
    touch = gaps <= np.maximum(step, 0.4 * np.minimum(widths[1:], widths[:-1]))
    return bool(np.count_nonzero(widths) >= 2 and touch.mean() >= 0.5)


def _is_set_by_level(codes: np.ndarray, y: np.ndarray) -> bool:
    counts = np.bincount(codes)
    means = np.bincount(codes, y) / np.maximum(counts, 1)
    is_repeated = np.count_nonzero(counts) < len(y) / 3
    return bool(is_repeated and (y - means[codes]).var() < UNEXPLAINED * y.var())


def _formula(numbers: pd.DataFrame, y: np.ndarray) -> list[str]:
    """A few columns whose weighted sum or product is the target."""
    if found := _linear_leak(numbers, y):
        return found
    return _linear_leak(np.log(numbers.loc[:, numbers.min() > 0]), np.log(y)) if y[0] > 0 else []


def _linear_leak(numbers: pd.DataFrame, y: np.ndarray) -> list[str]:
    """Rank the columns by one regression on all, then see if the first few are enough."""
    x = ((numbers - numbers.mean()) / numbers.std()).to_numpy()
    if not x.size:
        return []
    filled = np.nan_to_num(x)
    near = np.argsort(-np.abs(filled.T @ (y - y.mean())))[: min(200, len(y) // 3)]
    weights = np.linalg.lstsq(filled[:, near], y - y.mean(), rcond=1e-7)[0]
    ranked = near[np.argsort(-np.abs(weights))]
    for count in range(1, min(MOST_COLUMNS, len(ranked)) + 1):
        chosen = np.column_stack([x[:, ranked[:count]], np.ones(len(y))])
        whole = ~np.isnan(chosen).any(axis=1)
        if whole.sum() >= FEWEST_ROWS:
            fitted = chosen[whole] @ np.linalg.lstsq(chosen[whole], y[whole])[0]
            if (y[whole] - fitted).var() < UNEXPLAINED * y[whole].var():
                return [str(name) for name in numbers.columns[np.sort(ranked[:count])]]
    return []


def leak_warning(leak: list[str], settings: Settings) -> str:
    drop = json.dumps([*settings.data.drop, *leak], ensure_ascii=False, separators=(",", ":"))
    return (
        f"The target can be computed from {listing(leak)} alone, or nearly. Unless that is known "
        f"before the target is, these scores flatter the model. To leave it out, write "
        f"`drop: {drop}` under `data:` in params.yaml, or give `tabfit train` data.drop={drop}."
    )
