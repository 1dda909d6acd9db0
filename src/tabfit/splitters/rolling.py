"""`split.by=rolling`: backtests from several origins, each knowing only the rows before it."""

from typing import Self

import numpy as np
import pandas as pd

from tabfit.errors import TabfitError, counted, listing
from tabfit.reading.dates import date_text
from tabfit.series.keys import series_columns, series_name, series_of
from tabfit.series.seasons import Seasons
from tabfit.series.spikes import find_spikes
from tabfit.series.timeline import Timeline
from tabfit.settings.schema import Settings, SplitSettings
from tabfit.splitters import MIN_UNITS, TEST, UNUSED, Splitter
from tabfit.splitters.time import TimeSplitter, find_datetime
from tabfit.table.table import Table

# Up to this share of the rows may repeat a date with another target, as when clocks go back.
MAX_AVERAGED = 0.01
VALIDATION_SHARE = 0.2
# A backtest spans at most this many horizons, unless that gives fewer forecasts than the last.
TEST_HORIZONS, VALIDATION_HORIZONS, FEWEST_FORECASTS = 4, 8, 400
# Nor may it take more than this share of a typical series.
LARGEST_SHARE = 0.4
FEWEST_ORIGINS, MOST_ORIGINS = 5, 100


class RollingSplitter(Splitter):
    """Rolling-origin evaluation (Tashman, 2000). Fold 0 trains, and fold 1 validates."""

    unit_name = "step"
    is_forecast = True
    baselines = ()

    column: str
    series: list[str] = []
    series_count: int = 1
    horizon: int = 1
    timeline: Timeline = Timeline(step=1)
    seasons: Seasons = Seasons()
    validation_origins: list[int] = []
    test_origins: list[int] = []
    """As ticks of `timeline`. An origin is the first step that is forecast."""
    train_end: int = 0
    """The tick after the training rows."""

    @classmethod
    def for_table(cls, table: Table, settings: SplitSettings, usable: np.ndarray) -> Self:
        if settings.column:
            return cls(column=find_datetime(table, settings.column, or_number=False))
        if not (names := table.schema.datetime_names):
            raise TabfitError(
                "A forecast needs a column of dates, and the table has none. For a column of "
                "years, set data.roles={year:date}."
            )
        # A date that describes the series, such as its launch, has fewer distinct values.
        counts = {name: len(pd.unique(table.values(name))) for name in names}
        most = [name for name in names if 2 * counts[name] > max(counts.values())]
        return cls(column=TimeSplitter.by_only(most).column)

    def split(
        self, table: Table, settings: Settings, usable: np.ndarray, notes: list[str]
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        seconds = TimeSplitter(column=self.column).keys(table, usable, notes)
        rows = np.flatnonzero(usable & ~np.isnan(seconds))
        columns = series_columns(table, self.column, settings.features.lag_groups)
        codes = series_of(table.columns(self.column, *columns), columns).codes
        timeline = Timeline.fit(seconds[rows], codes[rows])
        if (skipped := timeline.skips(seconds[rows])).any():
            notes.append(
                f"Left out {counted(int(skipped.sum()), 'row')} on days or at hours that hardly "
                f"ever occur, such as {date_text(seconds[rows[skipped][0]])}."
            )
        rows = rows[~skipped]
        codes, ticks = codes[rows], timeline.ticks(seconds[rows])
        found = self.replace(series=columns, timeline=timeline, horizon=settings.features.horizon)
        notes += found._repeat_notes(table, rows, codes, ticks)
        found = found._with_origins(codes, ticks, table.is_test[rows], settings)

        fold, unit = np.full(table.count, UNUSED, np.int8), np.zeros(table.count, np.int32)
        fold[rows] = np.where(ticks >= found.train_end, TEST, ticks >= found.validation_origins[0])
        unit[rows] = pd.factorize(ticks, sort=True)[0]
        return found.replace(folds=2, notes=notes), fold, unit

    def _repeat_notes(
        self, table: Table, rows: np.ndarray, codes: np.ndarray, ticks: np.ndarray
    ) -> list[str]:
        """A few rows at a step that their series already has are averaged. Many are a mistake."""
        cells = codes * (np.ptp(ticks) + 1) + ticks
        if np.diff(np.sort(cells)).all():
            return []
        y = table.values(table.schema.target)[rows]
        frame = pd.DataFrame({"cell": cells, "y": y})
        repeats = frame.duplicated("cell").to_numpy()
        differing = repeats & ~frame.duplicated().to_numpy()
        example = table.take(rows[[(differing if differing.any() else repeats).argmax()]])
        where = date_text(example.values[self.column][0])
        if self.series:
            name = series_name(series_of(example, self.series).keys[0], self.series, table.schema)
            where += f" for {name}"
        if differing.sum() > max(2, MAX_AVERAGED * len(rows)):
            raise TabfitError(
                f"{counted(int(differing.sum()), 'row')} fall on the same step ({self.timeline}) "
                f"as another with a different target, such as {where}. Name all columns that tell "
                "series apart in features.lag_groups, or total the rows by series and date."
            )
        return [
            f"Averaged {counted(int(repeats.sum()), 'row')} with another of the same series and "
            f"date, such as {where}."
        ]

    def _with_origins(
        self, codes: np.ndarray, ticks: np.ndarray, is_test: np.ndarray, settings: Settings
    ) -> Self:
        by_series = pd.Series(ticks).groupby(codes)
        first, ends = by_series.min().to_numpy(), by_series.max().to_numpy() + 1
        # Neither a few series that run on, nor the many that have ended, decide where "now" is.
        end = int(np.quantile(ends, 0.9, method="lower"))
        lengths = end - first[ends >= end]
        length, longest = (int(np.quantile(lengths, q, method="higher")) for q in (0.5, 0.9))
        if length < MIN_UNITS:
            raise TabfitError(
                f"A typical series has {counted(length, 'step')} of {self.timeline}; a forecast "
                f"needs at least {MIN_UNITS}."
            )

        def origins(share: float, horizons: int, stop: int) -> list[int]:
            most = max(horizons * self.horizon, FEWEST_FORECASTS / len(lengths))
            span = np.clip(share * length, self.horizon + FEWEST_ORIGINS - 1, most)
            span = max(1, int(min(span, LARGEST_SHARE * (length - (end - stop)))))
            count = np.clip(2 * span // self.horizon, FEWEST_ORIGINS, MOST_ORIGINS)
            spread = np.linspace(stop - span, max(stop - span, stop - self.horizon), count)
            return np.unique(spread.round().astype(int)).tolist()

        share = settings.split.test_size
        test = origins(share, TEST_HORIZONS, end) if share else []
        if is_test.any():
            if (start := int(ticks[is_test].min())) <= ticks[~is_test].max():
                raise TabfitError("For a forecast, data.test_path must begin after data.path ends.")
            test = list(range(start, int(ticks.max()) + 1, self.horizon))
        warnings = []
        if longest < 3 * self.horizon:
            warnings.append(
                f"Series of {counted(longest, 'step')} are short for a horizon of {self.horizon}, "
                "so the later steps and their intervals are little more than guesses."
            )
        return self.replace(
            series_count=len(ends),
            seasons=Seasons.fit(self.timeline, longest, settings.features.season),
            test_origins=test,
            validation_origins=origins(
                VALIDATION_SHARE, VALIDATION_HORIZONS, test[0] if test else end
            ),
            train_end=test[0] if test else int(ends.max()),
            warnings=warnings,
        )

    def outliers(self, table: Table, training: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Among series of all sizes, a value is only too large for its own."""
        rows, target = np.flatnonzero(training | test), table.schema.target
        columns = table.columns(self.column, target, *self.series)
        codes = series_of(columns, self.series).codes[rows]
        ticks = self.timeline.ticks(columns.values[self.column][rows])
        return rows[find_spikes(codes, ticks, columns.values[target][rows], self.seasons)]

    def describe(self, table: Table, is_test: np.ndarray) -> str:
        apart = f", told apart by {listing(self.series)}" if self.series else ""
        text = (
            f"Forecasting {self.series_count:,} series{apart}, {counted(self.horizon, 'step')} "
            f"ahead. Step: {self.timeline}. Seasons: {self.seasons.describe(self.timeline)}."
        )
        if not self.test_origins:
            return text
        return f"{text} Backtest {self._origins_text(self.test_origins)}: {self.sizes}."

    def describe_validation(self) -> str:
        return (
            f"An earlier backtest, {self._origins_text(self.validation_origins)}, sets the blend "
            "and the intervals. Each forecast uses only the rows before its origin."
        )

    def _origins_text(self, origins: list[int]) -> str:
        first = date_text(self.timeline.seconds(np.array(origins))[0])
        return f"from {counted(len(origins), 'origin')}, starting {first}"
