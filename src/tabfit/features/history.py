"""Looking up earlier values, by calendar time and within groups."""

from collections.abc import Sequence

import numpy as np

from tabfit.errors import TabfitError
from tabfit.features.lags import GROUP_STRIDE, JOINER, Lags, Series
from tabfit.reading.dates import DAY
from tabfit.reading.rows import Levels, Rows
from tabfit.reading.text import as_text
from tabfit.splitters import TEST


class History:
    """All values that lags can draw on: those in `rows`, and the stored ones at other times."""

    def __init__(self, plan: Lags, rows: Rows, stored: bool) -> None:
        self._plan = plan
        self._group_numbers: dict[str, int] = {}
        self._series = {}
        self.rows_a_time = 1.0
        keys, dated = self.keys_of(rows), ~np.isnan(rows.values[plan.moment])
        for column in plan.columns:
            values = rows.values.get(column, np.full(len(rows), np.nan))
            known = dated & ~np.isnan(values)
            own_keys, values = keys[known], values[known]
            if stored:
                tail = plan.tail[column]
                old = self._keys(self._numbered(tail.groups), np.array(tail.times, dtype=np.int64))
                kept = ~np.isin(old, own_keys)
                own_keys = np.concatenate([old[kept], own_keys])
                values = np.concatenate([np.array(tail.values)[kept], values])
            distinct, position = np.unique(own_keys, return_inverse=True)
            self.rows_a_time = len(values) / max(1, len(distinct))
            self._series[column] = distinct, np.bincount(position, values) / np.bincount(position)

    def keys_of(self, rows: Rows) -> np.ndarray:
        codes, names = np.zeros(len(rows), dtype=np.int64), [""]
        for at, name in enumerate(self._plan.groups):
            own = rows.levels.get(name) or _as_levels(rows.values[name])
            pairs, codes = np.unique(codes * len(own.keys) + own.codes, return_inverse=True)
            joined = (divmod(pair, len(own.keys)) for pair in pairs.tolist())
            names = [
                names[first] + JOINER * bool(at) + own.keys[second] for first, second in joined
            ]
        ticks = self._plan.ticks(rows.values[self._plan.moment])
        return self._keys(self._numbered(names)[codes], ticks)

    def values(self, rows: Rows) -> list[np.ndarray]:
        """Each lag for these rows; NaN where the history has nothing."""
        keys, position = np.unique(self.keys_of(rows), return_inverse=True)
        step, results = self._plan.step, []
        keys += step // 20  # A logger's clock is a few seconds off now and then.
        for lag in self._plan.lags:
            known, values = self._series[lag.column]
            low = np.searchsorted(known, keys - (lag.oldest + 1) * step, side="right")
            high = np.searchsorted(known, keys - lag.newest * step, side="right")
            # Summed window by window: a running total would let one wild value spoil later ones.
            sums = np.add.reduceat(np.append(values, 0), np.stack([low, high], axis=1).ravel())[::2]
            results.append(np.where(high > low, sums / np.maximum(high - low, 1), np.nan)[position])
        return results

    def tail(self) -> dict[str, Series]:
        names, tails = list(self._group_numbers), {}
        for column, (keys, values) in self._series.items():
            reach = max(lag.oldest for lag in self._plan.lags if lag.column == column)
            groups = (keys + GROUP_STRIDE // 2) // GROUP_STRIDE
            newest = keys[np.searchsorted(groups, groups, side="right") - 1]
            kept = keys > newest - reach * self._plan.step
            tails[column] = Series(
                groups=[names[group] for group in groups[kept]],
                times=(keys - groups * GROUP_STRIDE)[kept].tolist(),
                values=values[kept].tolist(),
            )
        return tails

    def _numbered(self, groups: Sequence[str]) -> np.ndarray:
        numbers = self._group_numbers
        return np.array([numbers.setdefault(name, len(numbers)) for name in groups], dtype=np.int64)

    @staticmethod
    def _keys(groups: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        return groups * GROUP_STRIDE + ticks


def _as_levels(values: np.ndarray) -> Levels:
    distinct, codes = np.unique(values, return_inverse=True)
    return Levels(codes, [as_text(value) for value in distinct.tolist()])


def lag_values(history: History | None, rows: Rows) -> list[np.ndarray]:
    return history.values(rows) if history else []


def fit_history(lags: Lags, known: Rows, fold: np.ndarray) -> History:
    """Of the whole table. `lags` learns its step and its tail from the rows before the test."""
    _learn_step(lags, known.take(np.flatnonzero(fold >= 0)))
    lags.tail = History(lags, known.take(np.flatnonzero(fold != TEST)), stored=False).tail()
    return History(lags, known, stored=False)


def _learn_step(lags: Lags, rows: Rows) -> None:
    """The commonest gap between the times of one group: in months, or in seconds."""
    times = np.unique(rows.values[lags.moment])
    times = times[~np.isnan(times)]
    apart = np.diff(times)
    lags.in_months = bool(len(apart) and apart.min() >= 27 * DAY and apart.mean() >= 29 * DAY)
    lags.at_month_end = bool((lags.ticks(times + DAY) > lags.ticks(times)).all())
    gaps = np.diff(np.unique(History(lags, rows, stored=False).keys_of(rows)))
    gaps, counts = np.unique(gaps[gaps < GROUP_STRIDE // 4], return_counts=True)
    if not len(gaps):
        raise TabfitError("features.lags needs more than one date in a group.")
    lags.step = int(gaps[counts.argmax()])
