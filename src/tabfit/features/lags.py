"""Earlier values and rolling means, found by calendar time and within groups."""

from collections.abc import Sequence

import numpy as np

from tabfit.errors import TabfitError
from tabfit.settings.schema import FeatureSettings, Record
from tabfit.table.dates import DAY, as_datetimes
from tabfit.table.rows import Levels, Rows
from tabfit.table.schema import Schema
from tabfit.table.splits import Split
from tabfit.table.text import as_text, require_name

# A key is a group's number and a time in one integer, so that one sorted array serves all groups.
GROUP_STRIDE = 1 << 38
JOINER = "\x1f"


class Lag(Record):
    """The mean of a column from `newest` to `oldest` steps ago."""

    name: str
    column: str
    newest: int
    oldest: int


class Series(Record):
    """The values of one column, by group and time."""

    groups: list[str]
    times: list[int]
    values: list[float]


class Lags(Record):
    moment: str
    groups: list[str]
    horizon: int
    lags: list[Lag]
    step: int = 1
    in_months: bool = False
    at_month_end: bool = False
    tail: dict[str, Series] = {}
    """The newest history, as far back as the lags reach."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(lag.column for lag in self.lags))

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([self.moment, *self.groups, *self.columns]))

    def learn_step(self, rows: Rows) -> None:
        """The commonest gap between the times of one group: in months, or in seconds."""
        times = np.unique(rows.values[self.moment])
        times = times[~np.isnan(times)]
        apart = np.diff(times)
        self.in_months = bool(len(apart) and apart.min() >= 27 * DAY and apart.mean() >= 29 * DAY)
        self.at_month_end = bool((self.ticks(times + DAY) > self.ticks(times)).all())
        self.step = 1
        gaps = np.diff(np.unique(History(self, rows, stored=False).keys_of(rows)))
        gaps, counts = np.unique(gaps[gaps < GROUP_STRIDE // 4], return_counts=True)
        if not len(gaps):
            raise TabfitError("features.lags needs more than one date in a group.")
        self.step = int(gaps[counts.argmax()])

    def ticks(self, seconds: np.ndarray) -> np.ndarray:
        stamps = as_datetimes(seconds)
        ticks = (stamps.astype("datetime64[M]") if self.in_months else stamps).view(np.int64)
        return np.where(np.isnan(seconds), -GROUP_STRIDE // 3, ticks)

    def seconds(self, ticks: np.ndarray) -> np.ndarray:
        if not self.in_months:
            return ticks.astype(np.float64)
        starts = (ticks + self.at_month_end).astype("datetime64[M]").astype("datetime64[s]")
        return starts.view(np.int64) - float(DAY * self.at_month_end)

    def next_rows(self) -> Rows:
        """For each group, the steps after its history that can be forecast."""
        last: dict[str, int] = {}
        for series in self.tail.values():
            for group, time in zip(series.groups, series.times, strict=True):
                last[group] = max(time, last.get(group, time))
        ahead = np.arange(1, self.horizon + 1) * self.step
        ticks = np.add.outer(np.array(list(last.values())), ahead).ravel()
        rows = Rows(len(ticks), {self.moment: self.seconds(ticks)})
        codes = np.arange(len(last)).repeat(self.horizon)
        for at, name in enumerate(self.groups):
            rows.levels[name] = Levels(codes, [group.split(JOINER)[at] for group in last])
        return rows


def plan_lags(settings: FeatureSettings, schema: Schema, split: Split) -> Lags | None:
    wanted = settings.lags if isinstance(settings.lags, dict) else {schema.target: settings.lags}
    numbers = [c.name for c in schema.columns if c.kind == "number" and c.role != "left out"]
    lags = []
    for given, spellings in wanted.items():
        column = require_name(given, numbers, "features.lags (columns of numbers)")
        for spelling in dict.fromkeys(spellings):
            steps = int(spelling.removeprefix("mean_"))
            newest = settings.horizon if spelling.startswith("mean_") else steps
            oldest = newest + steps - 1 if spelling.startswith("mean_") else steps
            if newest < settings.horizon:
                raise TabfitError(
                    f"features.lags: a value {steps} step(s) old is not yet known at "
                    f"features.horizon={settings.horizon}."
                )
            lags.append(
                Lag(name=f"{column}_{spelling}", column=column, newest=newest, oldest=oldest)
            )
    if not lags:
        return None
    moments = [moment.name for moment in schema.moments]
    if split.column not in moments and len(moments) != 1:
        fix = "set split.column" if moments else "for a column of years, set data.roles={year:date}"
        raise TabfitError(f"features.lags needs one date, and the table has {len(moments)}: {fix}.")
    if split.by not in ("time", "none") and any(lag.column == schema.target for lag in lags):
        raise TabfitError(
            "Lags of the target need split.by=time, or test rows would feed training."
        )
    readable = [column.name for column in schema.with_role("feature", "helper")]
    return Lags(
        moment=split.column if split.column in moments else moments[0],
        groups=[
            require_name(name, readable, "features.lag_groups") for name in settings.lag_groups
        ],
        horizon=settings.horizon,
        lags=lags,
    )


class History:
    """All values that lags can draw on: those in `rows`, and the stored ones at other times."""

    def __init__(self, plan: Lags, rows: Rows, stored: bool) -> None:
        self._plan = plan
        self._group_numbers: dict[str, int] = {}
        self._series = {}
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
        return self._keys(
            self._numbered(names)[codes], self._plan.ticks(rows.values[self._plan.moment])
        )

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
