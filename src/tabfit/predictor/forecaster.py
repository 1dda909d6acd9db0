"""A trained `model=forecast`: it forecasts from its stored history, and any newer in the input."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from tabfit.errors import TabfitError, listing
from tabfit.features.pipeline import Matrix
from tabfit.forecasting.windows import Windows, pieces
from tabfit.networks.forecast import ForecastEnsemble
from tabfit.predictor.intervals import level_index
from tabfit.predictor.predictor import Predictor
from tabfit.reading.dates import date_text
from tabfit.reading.rows import Levels, Rows
from tabfit.series.keys import columns_of, series_name, series_of
from tabfit.series.panel import Panel
from tabfit.series.spikes import find_spikes
from tabfit.steps.series import BEYOND_HORIZON, NO_HISTORY, SPIKE

# Beyond the horizon, forecasts are fed back in, at most this often.
MAX_ROUNDS = 200
NEWEST = 1 << 60


class Forecaster(Predictor):
    """A forecast needs a row's neighbours, so it is made where other models make their features.

    The columns of its matrix are the forecast, the size of its error, and its floor. A series
    without history has a size of NaN.
    """

    scorer = "tabfit.evaluation.backtest.score_backtest"
    report = "tabfit.evaluation.report_forecast.ForecastReport"
    can_explain = False

    @property
    def network(self) -> ForecastEnsemble:
        network = super().network
        assert isinstance(network, ForecastEnsemble)
        return network

    def transformer(self, history: Rows, origin: float | None = None) -> Callable[[Rows], Matrix]:
        step, stored = self.network.step, self.network.history
        series = series_of(history, step.groups)
        codes, keys = step.codes_of(series.keys), pd.Index(series.keys, dtype=object)
        given, _ = step.observations(history, series.codes)
        static = step.static_values(history, series.codes, len(codes))
        known = np.flatnonzero(codes >= 0)
        static[known] = np.where(
            np.isnan(static[known]), stored.static[codes[known]], static[known]
        )
        old = stored.observations(codes[known], np.array(-NEWEST), np.array(NEWEST))
        panel = Panel.of(static, old._replace(series=known[old.series]), given)
        spiked = self._blank_spikes(panel) if np.isfinite(given.y).any() else []
        floors = self.network.floors[codes]
        floors[given.series[given.y < 0]] = -np.inf
        anchors = panel.first + 1
        anchors[known] = stored.ends(codes[known])
        if origin is not None:
            anchors[:] = step.timeline.ticks(np.array([origin]))

        def transform(rows: Rows) -> Matrix:
            if np.isnan(seconds := rows.values[step.datetime]).any():
                raise TabfitError(f"A forecast needs {step.datetime!r} in every row.")
            found = series_of(rows, step.groups)
            at = keys.get_indexer(pd.Index(found.keys, dtype=object))[found.codes]
            ticks = step.timeline.ticks(seconds)
            x, gaps = self._forecast(panel, at, ticks, anchors[at])
            gaps |= self._blanks(panel, at, ticks) | {SPIKE: np.isin(at, spiked)}
            gaps = {origin: gap for origin, gap in gaps.items() if gap.any()}
            return Matrix(np.column_stack([x, floors[at]]), gaps)

        return transform

    def outputs(
        self, x: np.ndarray, level: float | None = None, gaps: Mapping[str, np.ndarray] = {}
    ) -> np.ndarray:
        forecast, size, floor = x.T
        if not (level and (intervals := self.blend.spec.intervals)):
            return np.maximum(forecast, floor)[None]
        forecast = np.maximum(forecast, floor)
        half = intervals.above[level_index(level)] * size
        outputs = np.array([forecast, forecast - half, forecast + half])
        if (is_new := np.isnan(size)).any():
            tails = [[(1 - level) / 2], [(1 + level) / 2]]
            outputs[1:, is_new] = np.quantile(self._newest_values, tails)
        return np.maximum(outputs, floor)

    def future_rows(self) -> Rows:
        """The horizon's steps after each series' last known value."""
        step, panel = self.network.step, self.network.history
        series = np.flatnonzero(panel.ends(np.arange(len(panel))) > panel.first)
        ticks = np.add.outer(panel.ends(series), np.arange(step.horizon)).ravel()
        series, seconds = series.repeat(step.horizon), step.timeline.seconds(ticks)
        rows = Rows(len(ticks), {step.datetime: seconds})
        rows.levels = columns_of(Levels(series, step.keys), step.groups)
        blanks = self._blanks(panel, series, ticks)
        if absent := [name for name, is_blank in blanks.items() if is_blank.any()]:
            first = blanks[absent[0]].argmax()
            name = series_name(step.keys[series[first]], step.groups, self.schema)
            raise TabfitError(
                f"Give a FILE with the next rows: this model needs {listing(absent)} for "
                f"{date_text(seconds[first])}{name and f' ({name})'} and the other steps ahead."
            )
        return rows

    def example_row(self) -> dict[str, object]:
        step, panel = self.network.step, self.network.history
        seconds = step.timeline.seconds(panel.ends(np.arange(len(panel))).max(keepdims=True))[0]
        spec = next(spec for spec in self.schema.datetimes if spec.name == step.datetime)
        stamp = pd.Timestamp(date_text(seconds))
        return super().example_row() | {
            name: date_text(seconds) if part == "date" else getattr(stamp, part)
            for part, name in spec.parts.items()
        }

    def _blank_spikes(self, panel: Panel) -> list[int]:
        """Turns them into gaps, and returns their series."""
        if not (step := self.network.step).drops_outliers:
            return []
        known = np.flatnonzero(~np.isnan(panel.y))
        series, ticks = panel.locate(known)
        found = find_spikes(series, ticks, panel.y[known], step.seasons)
        panel.y[known[found]] = np.nan
        return series[found].tolist()

    def _blanks(self, panel: Panel, series: np.ndarray, ticks: np.ndarray) -> dict[str, np.ndarray]:
        """For each column that should be known ahead, where it is not."""
        names = [covariate.name for covariate in self.network.step.with_role("known")]
        values = panel.covariates[panel.index(series, ticks), : len(names)]
        return dict(zip(names, np.isnan(values).T, strict=True))

    def _forecast(
        self, panel: Panel, series: np.ndarray, ticks: np.ndarray, anchors: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """[rows, 2] of forecasts and sizes.

        A row whose target is given is forecast as it would have been in use: from an origin that
        moves on by whole horizons from `anchors`. Any other, from the newest value before it.
        """
        horizon, first = self.network.step.horizon, panel.first[series]
        origins = panel.ends(series, ticks)
        in_turn = panel.ends(series, ticks - (ticks - anchors) % horizon)
        is_given = ~np.isnan(panel.y[panel.index(series, ticks)])
        origins = np.where(is_given & (in_turn > first), in_turn, origins)
        has_history, steps = origins > first, ticks - origins
        x = np.full((len(series), 2), np.nan)
        if not has_history.all():
            x[:, 0] = np.median(self._newest_values)
        rows = np.flatnonzero(has_history)
        if len(rows) and steps[rows].max() >= MAX_ROUNDS * horizon:
            late = self.network.step.timeline.seconds(ticks[rows[steps[rows].argmax()], None])
            raise TabfitError(
                f"{date_text(late[0])} is {steps[rows].max() + 1:,} steps after its series' last "
                f"known value, and the horizon is {horizon}. Add newer history to the input."
            )
        # A window is named by the place of its newest value.
        places, window = np.unique(panel.index(series, origins - 1)[rows], return_inverse=True)
        rows, window = rows[np.argsort(window, kind="stable")], np.sort(window)
        for piece in pieces(self.network.step, len(places)):
            low, high = np.searchsorted(window, [piece.start, piece.stop])
            at = rows[low:high]
            x[at] = self._roll(panel, places[piece], window[low:high] - piece.start, steps[at])
        return x, {NO_HISTORY: ~has_history, BEYOND_HORIZON: has_history & (steps >= horizon)}

    def _roll(
        self, panel: Panel, places: np.ndarray, window: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        """For each row's window and step, the forecast and the size of its error."""
        network, step = self.network, self.network.step
        series, newest = panel.locate(places)
        windows = Windows(step, panel, series, newest + 1)
        summary, forecasts = windows.summary[window, 0], np.empty(len(steps))
        rounds, ahead = np.divmod(steps, step.horizon)
        running = np.arange(len(places))
        for turn in range(rounds.max() + 1):
            forecast, due = network.blended(network.components(windows)), rounds == turn
            forecasts[due] = forecast[np.searchsorted(running, window[due]), ahead[due]]
            if (is_needed := np.isin(running, window[rounds > turn])).any():
                y = np.hstack([windows.y, forecast])[is_needed, -step.lookback :]
                running = running[is_needed]
                origins = newest[running] + 1 + (turn + 1) * step.horizon
                windows = Windows(step, panel, series[running], origins, y)
        sizes = network.architecture.error_sizes.of(forecasts, summary, steps)
        return np.column_stack([forecasts, sizes])

    @cached_property
    def _newest_values(self) -> np.ndarray:
        """Of all stored series: what a series without history is expected to be like."""
        panel, series = self.network.history, np.arange(len(self.network.history))
        ends = panel.ends(series)
        y = panel.observations(series, ends - self.network.step.window, ends).y
        return y[~np.isnan(y)]
