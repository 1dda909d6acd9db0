"""Earlier values and rolling means, looked up by calendar time and within groups."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field

from tabfit.errors import TabfitError, counted, listing
from tabfit.reading.rows import Levels, Rows
from tabfit.reading.text import require_name
from tabfit.records import FrozenRecord
from tabfit.series.keys import columns_of, series_columns, series_of
from tabfit.series.seasons import Seasons
from tabfit.series.timeline import Timeline
from tabfit.splitters import TEST
from tabfit.steps import FeatureStep, RawFeature, TrainingSample

# A key is a group's number and a time in one integer, so that one sorted array serves all groups.
GROUP_STRIDE = 1 << 38
# A series' size is this much its recent mean, and for the rest that of its training rows.
RECENT_SHARE = 0.9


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


class SeriesScaling(FrozenRecord):
    """Divides the target and its lags by their series' size, so that all series share one scale."""

    window: Lag
    means: dict[str, float]
    """Of each series' absolute training values."""
    recent_share: float

    def sizes(self, series: Levels, recent: np.ndarray) -> np.ndarray:
        """`recent` is each row's mean over `window`."""
        usual = np.array([self.means.get(key, np.nan) for key in series.keys])[series.codes]
        recent, typical = np.abs(recent), np.median(list(self.means.values()) or [1])
        usual = np.where(np.isnan(usual), np.where(recent > 0, recent, typical), usual)
        return usual + self.recent_share * np.nan_to_num(recent - usual)


class LagStep(FeatureStep):
    order = 1

    datetime: str
    groups: list[str]
    horizon: int
    lags: list[Lag]
    timeline: Timeline
    resolution: int
    """The parts of a step that times are told apart by."""
    scaling: SeriesScaling | None = None
    tail: dict[str, Series] = {}
    """The newest history, as far back as the lags reach."""
    history: Any = Field(default=None, exclude=True)

    @classmethod
    def fit(cls, sample: TrainingSample) -> Self | None:
        if not (lags := _plan_lags(sample)):
            return None
        settings, prepared = sample.settings.features, sample.prepared
        datetime = _time_axis(sample, lags)
        groups = series_columns(prepared.table, datetime, settings.lag_groups)
        known = prepared.history(list({datetime, *groups, *(lag.column for lag in lags)}))
        training = known.take(np.flatnonzero(prepared.fold >= 0))
        series = series_of(training, groups)
        timeline = Timeline.fit(training.values[datetime], series.codes)
        step = cls(
            datetime=datetime,
            groups=groups,
            horizon=settings.horizon,
            lags=lags,
            timeline=timeline,
            resolution=round(timeline.step if timeline.in_months else max(20, timeline.step)),
        )
        target = sample.schema.target
        is_relative = settings.log_target or sample.schema.name_of("exposure")
        if len(series.keys) > 1 and target in step.lagged_columns and not is_relative:
            step = step.replace(scaling=step._fit_scaling(target, training, series))
        before_test = known.take(np.flatnonzero(prepared.fold != TEST))
        return step.replace(tail=History(step, before_test).tail())

    def _fit_scaling(self, target: str, rows: Rows, series: Levels) -> SeriesScaling:
        y, counts = rows.values[target], np.bincount(series.codes)
        seasons = Seasons.fit(self.timeline, int(counts.max()))
        oldest = self.horizon + seasons.whole(max(self.horizon, 4), least=1) - 1
        means = (np.bincount(series.codes, np.abs(y)) / counts).tolist()
        return SeriesScaling(
            window=Lag(name=f"{target}: size", column=target, newest=self.horizon, oldest=oldest),
            means={key: mean for key, mean in zip(series.keys, means, strict=True) if mean},
            recent_share=RECENT_SHARE if y.min() >= 0 else 0,
        )

    def transform(self, rows: Rows) -> Iterator[RawFeature]:
        values, scaling = (self.history or History(self, rows)).values(rows), self.scaling
        sizes = scaling.sizes(series_of(rows, self.groups), values[-1]) if scaling else np.ones(1)
        for lag, origin, lagged in zip(self.lags, self.origins, values, strict=False):
            is_scaled = scaling and lag.column == scaling.window.column
            yield RawFeature(lag.name, origin, lagged / sizes if is_scaled else lagged)
        if scaling:
            window = scaling.window
            yield RawFeature(window.name, f"{window.column} (earlier)", sizes, is_exposure=True)

    @property
    def scales_target(self) -> bool:
        return self.scaling is not None

    @property
    def windows(self) -> list[Lag]:
        """All that is looked up: the lags, and last the window that gives a series' size."""
        return [*self.lags, self.scaling.window] if self.scaling else self.lags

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
        positions = np.array(list(last.values())) / self.resolution
        positions = np.add.outer(positions, np.arange(1, self.horizon + 1)).ravel()
        groups = Levels(np.arange(len(last)).repeat(self.horizon), list(last))
        seconds = {self.datetime: self.timeline.seconds(positions)}
        return Rows(len(positions), seconds, columns_of(groups, self.groups))

    def describe(self) -> list[str]:
        apart = f", within series told apart by {listing(self.groups)}" if self.groups else ""
        scaled = " Each series is scaled by its own size." if self.scaling else ""
        return [f"Lags go in steps of {self.timeline}{apart}.{scaled}"]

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

    def times(self, seconds: np.ndarray) -> np.ndarray:
        """As whole numbers, of which `resolution` make a step."""
        times = np.nan_to_num(self.timeline.positions(seconds) * self.resolution, nan=-GROUP_STRIDE)
        return np.rint(times.clip(-GROUP_STRIDE // 3, GROUP_STRIDE // 3)).astype(np.int64)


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
        series, step = series_of(rows, self._step.groups), self._step
        groups = self._numbered(series.keys)[series.codes]
        return self._keys(groups, step.times(rows.values[step.datetime]))

    def values(self, rows: Rows) -> list[np.ndarray]:
        """Each lag for these rows; NaN where the history has nothing."""
        keys, position = np.unique(self.keys_of(rows), return_inverse=True)
        step, results = self._step.resolution, []
        keys += step // 20  # A logger's clock is a few seconds off now and then.
        for lag in self._step.windows:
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
            reach = max(lag.oldest for lag in self._step.windows if lag.column == column)
            groups = (keys + GROUP_STRIDE // 2) // GROUP_STRIDE
            newest = keys[np.searchsorted(groups, groups, side="right") - 1]
            kept = keys > newest - reach * self._step.resolution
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
    split, names = sample.prepared.split, sample.schema.datetime_names
    if split.column not in names and len(names) != 1:
        fix = "set split.column" if names else "for a column of years, set data.roles={year:date}"
        raise TabfitError(f"features.lags needs one date, and the table has {len(names)}: {fix}.")
    lags_target = any(lag.column == sample.schema.target for lag in lags)
    if lags_target and split.holds_rows_out and not split.is_forecast:
        raise TabfitError(
            "Lags of the target need split.by=time, or test rows would feed training."
        )
    return split.column if split.column in names else names[0]
