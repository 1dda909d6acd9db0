"""Telling new rows that are spoiled, as by a broken export, from a world that has changed.

Errors alone cannot: a model that has learnt spoiled rows beats the champion on more of them. The
world moves a column by percents, and a fault by a factor, to blanks, or out of step with the rest.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabfit.evaluation.reference import Predicted
from tabfit.evaluation.row_record import ColumnSummary
from tabfit.reading.rows import Rows

# Values this many times too large or too small are on another scale. One row is enough at WILD.
FACTOR, WILD = 3, 10
LARGEST_SHIFT = 2
FEWEST_ROWS, LEAST_SHARE, LEAST_BLANK_SHARE = 5, 0.05, 0.1
# So much more often than among the old rows is no chance.
MORE_OFTEN = 4
STRETCH_ROWS, MOST_STRETCHES = 50, 100


class Fault(NamedTuple):
    column: str
    problem: str
    rows: np.ndarray
    """A mask of the rows that show it."""

    def describe(self, positions: np.ndarray) -> str:
        """`positions` are those of the masked rows in the table."""
        found = positions[self.rows] + 1
        where = f"rows {found[0]:,} to {found[-1]:,}" if len(found) > 1 else f"row {found[0]:,}"
        share = f"{len(found):,} of {len(positions):,}"
        return f"{self.column!r} {self.problem} in {share} (data {where})"


def column_faults(before: Mapping[str, ColumnSummary], new: Rows, target: str) -> Iterator[Fault]:
    """At most one for each column."""
    for name, summary in before.items():
        if name in new.values or name in new.levels:
            yield from list(_faults(name, summary, new, name == target))[:1]


def _faults(name: str, old: ColumnSummary, new: Rows, is_target: bool) -> Iterator[Fault]:
    if _is_common(blank := new.are_blank(name), old.blank + max(LEAST_BLANK_SHARE, old.blank)):
        yield Fault(name, "has gone blank", blank)
    if name not in new.values:
        return
    sizes = np.abs(new.values[name])
    if old.zero < 0.01 and _is_common(sizes == 0, 2 * LEAST_BLANK_SHARE):
        yield Fault(name, "has gone to zero", sizes == 0)
    usual = f"its usual {old.low:,.4g} to {old.high:,.6g}"
    large, small = sizes > FACTOR * old.high, (sizes < old.low / FACTOR) & (sizes > 0)
    least = max(1 / len(new), LEAST_SHARE * np.mean(sizes > 0))
    if _is_common(large, least) or (is_target and (sizes > WILD * old.largest).any()):
        yield Fault(name, f"is on another scale, far above {usual},", large)
    if _is_common(small, least):
        yield Fault(name, f"is on another scale, far below {usual},", small)


def _is_common(mask: np.ndarray, share: float) -> bool:
    return bool(mask.sum() >= min(FEWEST_ROWS, len(mask)) and mask.mean() >= share)


def target_faults(
    target: str, old: Predicted, new: Predicted, rmse: float, is_unfamiliar: np.ndarray
) -> Iterator[Fault]:
    """By the champion's predictions, whose usual error is `rmse`.

    It is no fault if it fails on a few new kinds of row, such as those of a new product.
    """
    is_judged = ~is_unfamiliar | (is_unfamiliar.mean() >= 0.5)
    # A shift of the whole takes noisy rows further out too.
    shift = np.clip(np.abs(new.y).sum() / (np.abs(new.predictions).sum() or 1), 1, LARGEST_SHIFT)
    shifted = new._replace(y=new.y / shift)
    for factor in (FACTOR, WILD):
        is_off = _is_off(new, rmse, factor) & _is_off(shifted, rmse, factor) & is_judged
        usual = (_is_off(old, rmse, factor).sum() + 1) / (len(old.y) + 50)
        if is_off.sum() >= FEWEST_ROWS + MORE_OFTEN * usual * len(is_off):
            with np.errstate(divide="ignore", invalid="ignore"):
                ratio = np.nanmedian(new.y[is_off] / new.predictions[is_off])
            problem = f"is on another scale, about {ratio:.3g} times the champion's prediction,"
            yield Fault(target, problem, is_off)
            return
    if len(old.y) >= STRETCH_ROWS and _rank_correlation(old) > 0.7:
        count = min(MOST_STRETCHES, len(new.y) // STRETCH_ROWS) or 1
        is_loose, limit = np.zeros(len(new.y), dtype=bool), FACTOR * _scatter(old)
        for at in np.array_split(np.arange(len(new.y)), count):
            stretch = new.take(at[is_judged[at]])
            if 2 * len(stretch.y) > STRETCH_ROWS and _scatter(stretch) > limit:
                is_loose[at] = not abs(_rank_correlation(stretch)) > 0.25
        if is_loose.mean() >= LEAST_SHARE:
            yield Fault(target, "no longer follows the other columns", is_loose)


def _is_off(rows: Predicted, rmse: float, factor: float) -> np.ndarray:
    """Both by a factor, or in sign, and by much more than the usual error."""
    smaller, larger = np.sort(np.abs([rows.y, rows.predictions]), axis=0)
    is_factor = (larger > factor * smaller) | (rows.y * rows.predictions < 0)
    return is_factor & (np.abs(rows.residuals) > factor * rmse)


def _scatter(rows: Predicted) -> float:
    return float(np.median(np.abs(rows.residuals - np.median(rows.residuals))))


def _rank_correlation(rows: Predicted) -> float:
    return pd.DataFrame({"y": rows.y, "found": rows.predictions}).corr("spearman").iloc[0, 1]
