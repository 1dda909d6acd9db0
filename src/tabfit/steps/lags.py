"""Earlier values and rolling means, looked up by calendar time and within groups."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field

from tabfit.errors import TabfitError, counted, listing
from tabfit.reading.dates import DAY, as_datetimes
from tabfit.reading.rows import Levels, Rows
from tabfit.reading.text import as_text, require_name
from tabfit.records import FrozenRecord
from tabfit.splitters import TEST
from tabfit.steps import FeatureStep, RawFeature, TrainingSample

# A key is a group's number and a time in one integer, so that one sorted array serves all groups.
GROUP_STRIDE = 1 << 38
JOINER = "\x1f"


class Lag(FrozenRecord):
    """The mean of a column from `newest` to `oldest` steps ago."""

    name: str
    column: str
    newest: int
    oldest: int


class Series(FrozenRecord):
    """The values of one column, by group and time."""

    groups: list[str]
    times: list[int]
    values: list[float]


class LagStep(FeatureStep):
    order = 1

    datetime: str
    groups: list[str]
    horizon: int
    lags: list[Lag]
    step: int = 1
    in_months: bool = False
    at_month_end: bool = False
    tail: dict[str, Series] = {}
    """The newest history, as far back as the lags reach."""
    history: Any = Field(default=None, exclude=True)

    @classmethod
    def fit(cls, sample: TrainingSample) -> Self | None:
        if not (lags := _plan_lags(sample)):
            return None
        readable = [column.name for column in sample.schema.with_role("feature", "helper")]
        settings, fold = sample.settings.features, sample.prepared.fold
        step = cls(
            datetime=_time_axis(sample, lags),
            groups=[require_name(n, readable, "features.lag_groups") for n in settings.lag_groups],
            horizon=settings.horizon,
            lags=lags,
        )
        known = sample.prepared.history(step.history_columns)
        step = step._with_step(known.take(np.flatnonzero(fold >= 0)))
        return step.replace(tail=History(step, known.take(np.flatnonzero(fold != TEST))).tail())

    def _with_step(self, rows: Rows) -> Self:
        """The commonest gap between the times of one group: in months, or in seconds."""
        times = np.unique(rows.values[self.datetime])
        times = times[~np.isnan(times)]
        apart = np.diff(times)
        in_months = bool(len(apart) and apart.min() >= 27 * DAY and apart.mean() >= 29 * DAY)
        step = self.replace(in_months=in_months)
        gaps = np.diff(np.unique(History(step, rows).keys_of(rows)))
        gaps, counts = np.unique(gaps[gaps < GROUP_STRIDE // 4], return_counts=True)
        if not len(gaps):
            raise TabfitError("features.lags needs more than one date in a group.")
        at_month_end = bool((step.ticks(times + DAY) > step.ticks(times)).all())
        return step.replace(step=int(gaps[counts.argmax()]), at_month_end=at_month_end)

    def transform(self, rows: Rows) -> Iterator[RawFeature]:
        history = self.history or History(self, rows)
        for lag, origin, values in zip(self.lags, self.origins, history.values(rows), strict=True):
            yield RawFeature(lag.name, origin, values)

    @property
    def origins(self) -> list[str]:
        return [f"{lag.column} (earlier)" for lag in self.lags]

    @property
    def lagged_columns(self) -> list[str]:
        return list(dict.fromkeys(lag.column for lag in self.lags))

    @property
    def required_columns(self) -> list[str]:
        return [self.datetime, *self.groups]

    @property
    def history_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.required_columns, *self.lagged_columns]))

    def with_history(self, rows: Rows) -> Self:
        return self.replace(history=History(self, rows))

    @property
    def series_columns(self) -> list[str]:
        return self.groups

    def future_rows(self) -> Rows:
        last: dict[str, int] = {}
        for series in self.tail.values():
            for group, time in zip(series.groups, series.times, strict=True):
                last[group] = max(time, last.get(group, time))
        ahead = np.arange(1, self.horizon + 1) * self.step
        ticks = np.add.outer(np.array(list(last.values())), ahead).ravel()
        rows = Rows(len(ticks), {self.datetime: self.seconds(ticks)})
        codes = np.arange(len(last)).repeat(self.horizon)
        for at, name in enumerate(self.groups):
            rows.levels[name] = Levels(codes, [group.split(JOINER)[at] for group in last])
        return rows

    def fit_warnings(self, used: set[str]) -> Iterator[str]:
        if unused := [lag.name for lag in self.lags if lag.name not in used]:
            yield f"The training rows have too little history for {listing(unused)}."
        if (shared := self.history.rows_a_time) >= 1.5:
            yield (
                f"About {shared:,.0f} rows share each date, so a lag is their average. If they "
                "are separate series, name what tells them apart in features.lag_groups."
            )

    def gap_warning(self, origin: str, rows: int, was_complete: bool, examples: list[str]) -> str:
        return (
            f"History is missing for the lags of {counted(rows, 'row')}, so typical values stand "
            "in. Add the rows before them, with their values, to the input."
        )

    def ticks(self, seconds: np.ndarray) -> np.ndarray:
        unit = "datetime64[M]" if self.in_months else "datetime64[s]"
        ticks = as_datetimes(seconds).astype(unit).view(np.int64)
        return np.where(np.isnan(seconds), -GROUP_STRIDE // 3, ticks)

    def seconds(self, ticks: np.ndarray) -> np.ndarray:
        if not self.in_months:
            return ticks.astype(np.float64)
        starts = (ticks + self.at_month_end).astype("datetime64[M]").astype("datetime64[s]")
        return starts.view(np.int64) - float(DAY * self.at_month_end)


class History:
    """All values that lags can draw on: those in `rows`, and the stored ones at other times."""

    def __init__(self, step: LagStep, rows: Rows) -> None:
        self._step = step
        self._group_numbers: dict[str, int] = {}
        self._series = {}
        self.rows_a_time = 1.0
        keys, dated = self.keys_of(rows), ~np.isnan(rows.values[step.datetime])
        for column in step.lagged_columns:
            values = rows.values.get(column, np.full(len(rows), np.nan))
            known = dated & ~np.isnan(values)
            known_keys, values = keys[known], values[known]
            if tail := step.tail.get(column):
                stored = self._keys(self._numbered(tail.groups), np.array(tail.times, np.int64))
                kept = ~np.isin(stored, known_keys)
                known_keys = np.concatenate([stored[kept], known_keys])
                values = np.concatenate([np.array(tail.values)[kept], values])
            distinct, position = np.unique(known_keys, return_inverse=True)
            self.rows_a_time = max(self.rows_a_time, len(values) / max(1, len(distinct)))
            self._series[column] = distinct, np.bincount(position, values) / np.bincount(position)

    def keys_of(self, rows: Rows) -> np.ndarray:
        codes, names = np.zeros(len(rows), dtype=np.int64), [""]
        for at, name in enumerate(self._step.groups):
            levels = rows.levels.get(name) or _as_levels(rows.values[name])
            pairs, codes = np.unique(codes * len(levels.keys) + levels.codes, return_inverse=True)
            joined = (divmod(pair, len(levels.keys)) for pair in pairs.tolist())
            names = [names[a] + JOINER * bool(at) + levels.keys[b] for a, b in joined]
        ticks = self._step.ticks(rows.values[self._step.datetime])
        return self._keys(self._numbered(names)[codes], ticks)

    def values(self, rows: Rows) -> list[np.ndarray]:
        """Each lag for these rows; NaN where the history has nothing."""
        keys, position = np.unique(self.keys_of(rows), return_inverse=True)
        step, results = self._step.step, []
        keys += step // 20  # A logger's clock is a few seconds off now and then.
        for lag in self._step.lags:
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
            reach = max(lag.oldest for lag in self._step.lags if lag.column == column)
            groups = (keys + GROUP_STRIDE // 2) // GROUP_STRIDE
            newest = keys[np.searchsorted(groups, groups, side="right") - 1]
            kept = keys > newest - reach * self._step.step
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


def _plan_lags(sample: TrainingSample) -> list[Lag]:
    settings, schema = sample.settings.features, sample.schema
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
            name = f"{column}_{spelling}"
            lags.append(Lag(name=name, column=column, newest=newest, oldest=oldest))
    return lags


def _time_axis(sample: TrainingSample, lags: list[Lag]) -> str:
    split, names = sample.prepared.split, [spec.name for spec in sample.schema.datetimes]
    if split.column not in names and len(names) != 1:
        fix = "set split.column" if names else "for a column of years, set data.roles={year:date}"
        raise TabfitError(f"features.lags needs one date, and the table has {len(names)}: {fix}.")
    lags_target = any(lag.column == sample.schema.target for lag in lags)
    if lags_target and split.holds_rows_out and not split.is_forecast:
        raise TabfitError(
            "Lags of the target need split.by=time, or test rows would feed training."
        )
    return split.column if split.column in names else names[0]
