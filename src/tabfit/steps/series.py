"""Rows as a panel of series, for a model that forecasts from whole windows of history."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from tabfit.errors import TabfitError, counted, listing
from tabfit.prepared import Prepared
from tabfit.reading.dates import DAY
from tabfit.reading.rows import Rows, are_usable
from tabfit.reading.text import require_name
from tabfit.sampling import MIN_STORED_ROWS, subsample
from tabfit.series.covariates import Covariate, Role
from tabfit.series.holidays import find_holidays
from tabfit.series.keys import series_of
from tabfit.series.panel import Observations, Panel
from tabfit.series.seasons import Seasons
from tabfit.series.spikes import LEAST_RATIO
from tabfit.series.timeline import Timeline
from tabfit.splitters import UNUSED
from tabfit.splitters.rolling import RollingSplitter
from tabfit.steps import FeatureStep, RawFeature, TrainingSample
from tabfit.steps.dates import Calendar

# Each costs about ten inputs and a value at every step.
MAX_PAST_COLUMNS = 24
HOLIDAY_SERIES = 50
HARMONICS = {"time of day": 4, "weekday": 3, "season": 2}
# Origins of the gaps that a forecast reports, beside the known columns.
NO_HISTORY, BEYOND_HORIZON = "(no history)", "(beyond the horizon)"
SPIKE = "(spike)"


class SeriesStep(FeatureStep):
    order = -1
    is_exclusive = True

    target: str
    groups: list[str]
    keys: list[str]
    """Of the series, in the order of the panel."""
    horizon: int
    timeline: Timeline
    seasons: Seasons
    calendar: Calendar
    covariates: list[Covariate]
    unused: list[str] = []
    drops_outliers: bool

    @property
    def requirements(self) -> tuple[str, ...]:
        return ("holidays",) if self.calendar.holidays else ()

    @classmethod
    def fit(cls, sample: TrainingSample) -> Self | None:
        split, settings, rows = sample.prepared.split, sample.settings.features, sample.rows
        if not isinstance(split, RollingSplitter):
            return None
        calendar = Calendar.fit(split.column, rows.values[split.column], settings, True)
        harmonics = {name: HARMONICS[name] for name in calendar.harmonics}
        if not calendar.has_repeated_seasons:  # One year would be learnt by heart.
            harmonics.pop("season", None)
        covariates = list(_covariates(sample, split.series))
        unused = [c.name for c in covariates if c.role == "past"][MAX_PAST_COLUMNS:]
        every = sample.prepared.table.columns(split.column, *split.series)
        series = series_of(every, split.series)
        holidays = calendar.holidays or _found_holidays(sample, split, series.codes)
        return cls(
            target=sample.schema.target,
            groups=split.series,
            keys=series.keys,
            horizon=split.horizon,
            timeline=split.timeline,
            seasons=split.seasons,
            calendar=calendar.replace(harmonics=harmonics, holidays=holidays),
            covariates=[covariate for covariate in covariates if covariate.name not in unused],
            unused=unused,
            drops_outliers=sample.settings.split.drop_outliers,
        )

    def transform(self, rows: Rows) -> Iterator[RawFeature]:
        """Only the time. The model takes its windows from `training_arrays`."""
        yield RawFeature(self.datetime, self.datetime, rows.values[self.datetime], is_trend=True)

    def training_arrays(self, prepared: Prepared) -> dict[str, np.ndarray]:
        """The panel and, for each of its steps, a row of the table that lies there."""
        rows = prepared.table.columns(*self.history_columns)
        # A row without a target still tells what is known ahead.
        y = np.where(prepared.fold == UNUSED, np.nan, rows.values[self.target])
        rows = Rows(len(rows), rows.values | {self.target: y}, rows.levels)
        series = series_of(rows, self.groups)
        codes = self.codes_of(series.keys)[series.codes]
        observations, kept = self.observations(rows, codes)
        panel = Panel.of(self.static_values(rows, codes, len(self.keys)), observations)
        row_at, known = np.zeros(len(panel.y), dtype=np.int32), ~np.isnan(observations.y)
        row_at[panel.index(observations.series, observations.ticks)[known]] = kept[known]
        return panel.arrays() | {"row_at": row_at}

    def codes_of(self, keys: list[str]) -> np.ndarray:
        """Each key's place in `keys`; -1 for a new one."""
        return self._index.get_indexer(pd.Index(keys, dtype=object))

    def observations(self, rows: Rows, codes: np.ndarray) -> tuple[Observations, np.ndarray]:
        """Of the rows that lie on the calendar, and which rows those are."""
        seconds = rows.values[self.datetime]
        kept = np.flatnonzero(~np.isnan(seconds) & ~self.timeline.skips(seconds))
        y = rows.values.get(self.target, np.full(len(rows), np.nan))[kept]
        columns = [covariate.encode(rows)[kept] for covariate in self.with_role("known", "past")]
        covariates = np.array(columns, dtype=np.float32).reshape(len(columns), len(kept)).T
        ticks, y = self.timeline.ticks(seconds[kept]), np.where(are_usable(y), y, np.nan)
        return Observations(codes[kept], ticks, y, covariates), kept

    def static_values(self, rows: Rows, codes: np.ndarray, count: int) -> np.ndarray:
        """[series, static columns]."""
        static = np.full((count, len(self.with_role("static"))), np.nan, dtype=np.float32)
        for column, covariate in zip(static.T, self.with_role("static"), strict=True):
            known = ~np.isnan(values := covariate.encode(rows))
            column[codes[known]] = values[known]
        return static

    def with_role(self, *roles: Role) -> list[Covariate]:
        return [c for role in roles for c in self.covariates if c.role == role]

    def calendar_at(self, ticks: np.ndarray) -> np.ndarray:
        """[...] → [..., waves], and last the flag for a holiday, if there is one."""
        codes, distinct = pd.factorize(ticks.ravel())
        features = self.calendar.features(self.timeline.seconds(distinct))
        signals = [feature.values for feature in features if feature.is_signal]
        table = np.array(signals, dtype=np.float32).reshape(len(signals), len(distinct)).T
        return table[codes.reshape(ticks.shape)]

    def known_at(self, panel: Panel, series: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """[..., inputs] from the columns that are known ahead. Holidays count as one."""
        values = _expanded(self.with_role("known"), panel.covariates[panel.index(series, ticks)])
        if not self.calendar.holidays:
            return values
        return np.concatenate([values, self.calendar_at(ticks)[..., -1:]], axis=-1)

    def past_at(self, panel: Panel, series: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        values = panel.covariates[panel.index(series, ticks), len(self.with_role("known")) :]
        return _expanded(self.with_role("past"), values)

    def static_of(self, panel: Panel, series: np.ndarray) -> np.ndarray:
        return _expanded(self.with_role("static"), panel.static[series])

    @cached_property
    def known_zeros(self) -> np.ndarray:
        """What `known_at` gives for a value of zero."""
        zeros = [[0.0] * len(c.keys) or [-c.center / c.scale] for c in self.with_role("known")]
        return np.concatenate([[], *zeros, [0.0] * bool(self.calendar.holidays)], dtype=np.float32)

    @property
    def datetime(self) -> str:
        return self.calendar.datetime

    @property
    def window(self) -> int:
        """How many steps the window networks see."""
        return self.seasons.whole(max(3 * self.horizon, 12), least=4)

    @property
    def row_window(self) -> int:
        return self.seasons.whole(self.window, least=8 if self.seasons.main < 100 else 6)

    @property
    def lookback(self) -> int:
        """How many steps the Theta method sees, which is the most of any window."""
        return max(self.row_window, self.seasons.whole(max(8 * self.horizon, 32), least=1))

    @property
    def memory(self) -> int:
        """How far back any input reaches."""
        return max(self.lookback, 2 * self.seasons.long + 4 * self.seasons.main)

    @property
    def steps_a_day(self) -> int:
        """Where the long season is a year of 52 weeks, which is a day short."""
        cycles = self.timeline.seasons
        is_short_year = self.seasons.long == cycles.get("year") and "week" in cycles
        return cycles.get("day", int(self.timeline.step == DAY)) if is_short_year else 0

    @property
    def required_columns(self) -> list[str]:
        return [self.datetime, *self.groups, *(c.name for c in self.with_role("known"))]

    @property
    def origins(self) -> list[str]:
        return [*self.required_columns, NO_HISTORY, BEYOND_HORIZON, SPIKE]

    @property
    def history_columns(self) -> list[str]:
        names = [*self.required_columns, self.target, *(c.name for c in self.covariates)]
        return list(dict.fromkeys(names))

    @property
    def series_columns(self) -> list[str]:
        return self.groups

    def fit_warnings(self, used: set[str]) -> Iterator[str]:
        if self.unused:
            yield (
                f"A forecast uses the past of at most {MAX_PAST_COLUMNS} columns, so not "
                f"{listing(self.unused)}. data.drop chooses others."
            )

    def describe(self) -> list[str]:
        uses: dict[Role, str] = {
            "known": "Known ahead",
            "past": "Used only for the past (see features.known_ahead)",
            "static": "Describing each series",
        }
        names = {r: [c.name for c in self.with_role(r) if c.name not in self.groups] for r in uses}
        found = [f"{use}: {listing(names[role])}." for role, use in uses.items() if names[role]]
        if place := self.calendar.holidays:
            found.append(f"Public holidays: those of {place} (see features.holidays).")
        return found

    def gap_warning(self, origin: str, rows: int, was_complete: bool, examples: list[str]) -> str:
        count = counted(rows, "row")
        return {
            NO_HISTORY: f"No earlier value of the series is known for {count}, so the other "
            "series' median stands in. Add its history to the input.",
            BEYOND_HORIZON: f"The series' last known value is more than {self.horizon} step(s) "
            f"before {count}, so forecasts stand in for the steps between. Add newer history to "
            "the input.",
            SPIKE: f"The series of {count} has a value over {LEAST_RATIO} times its earlier ones, "
            "which counts as a gap. Correct it or, if it is real, train with "
            "split.drop_outliers=false.",
        }.get(
            origin,
            f"{origin!r} is blank in {count}, though known ahead. Its usual value stands in.",
        )

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.keys, dtype=object)


def _covariates(sample: TrainingSample, groups: list[str]) -> Iterator[Covariate]:
    schema, settings, table = sample.schema, sample.settings.features, sample.prepared.table
    known = [require_name(n, schema.names, "features.known_ahead") for n in settings.known_ahead]
    if schema.target in known:
        raise TabfitError(f"features.known_ahead cannot hold the target, {schema.target!r}.")
    names = [*sample.columns("number"), *sample.columns("category")]
    series = series_of(table.columns(schema.target, *groups), groups).codes
    for name in dict.fromkeys([*names, *groups]):
        covariate = Covariate(name=name, role="known" if name in known else "past")
        if name in sample.rows.levels or name in groups:
            counts = series_of(sample.rows, [name]).counts()
            keys = [key for key, count in counts.items() if key and count >= MIN_STORED_ROWS]
            if not keys or (name in groups and len(keys) > settings.one_hot_levels):
                continue
            covariate = covariate.replace(keys=keys[: settings.one_hot_levels])
        elif len(values := pd.Series(covariate.encode(sample.rows), dtype=float).dropna()):
            covariate = covariate.replace(center=values.mean(), scale=values.std(ddof=0) or 1.0)
        by_series = pd.Series(covariate.encode(table.columns(name))).groupby(series)
        is_constant = not (by_series.max() > by_series.min()).any()
        is_static = name in groups or (is_constant and name not in known)
        yield covariate.replace(role="static") if is_static else covariate


def _found_holidays(
    sample: TrainingSample, split: RollingSplitter, series: np.ndarray
) -> str | None:
    if not sample.settings.features.calendar or "week" not in split.timeline.seasons:
        return None
    chosen = subsample(np.arange(series.max() + 1), HOLIDAY_SERIES)
    kept = (sample.prepared.fold >= 0) & np.isin(series, chosen)
    values = sample.prepared.table.columns(split.column, sample.schema.target).values
    return find_holidays(
        values[split.column][kept], series[kept], values[sample.schema.target][kept]
    )


def _expanded(covariates: list[Covariate], values: np.ndarray) -> np.ndarray:
    parts = [covariate.expand(values[..., at]) for at, covariate in enumerate(covariates)]
    return np.concatenate([values[..., :0], *parts], axis=-1, dtype=np.float32)
