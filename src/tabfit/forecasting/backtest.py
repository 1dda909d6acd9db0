"""Forecasts from rolling origins, beside what then happened."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from tabfit.errors import TabfitError
from tabfit.features.dataset import Dataset
from tabfit.forecasting.windows import Windows, pieces
from tabfit.sampling import subsample
from tabfit.series.panel import Panel
from tabfit.steps.series import SeriesStep


class Backtest(NamedTuple):
    """One entry for each series, origin and step whose target is known."""

    series: np.ndarray
    origins: np.ndarray
    steps: np.ndarray
    """From 0."""
    y: np.ndarray
    naive_errors: np.ndarray
    """The denominators of MASE, from before the first origin. NaN where there is none."""
    summary: np.ndarray
    """[entries, 4], as in `Windows`."""
    forecasts: np.ndarray
    """[entries, kinds of forecast]."""

    @classmethod
    def run(
        cls,
        step: SeriesStep,
        panel: Panel,
        origins: list[int],
        stop: int,
        forecast: Callable[[Windows], np.ndarray],
        most: int,
    ) -> Self:
        """On the targets before `stop`, of a sample of the series if there are more than `most`."""
        series, starts = backtest_windows(step, panel, origins, stop, most)
        steps, parts = np.arange(step.horizon), []
        naive_errors = panel.naive_errors(step.seasons.main, origins[0])
        for piece in pieces(step, len(series)):
            windows = Windows(step, panel, series[piece], starts[piece])
            y = windows.targets(steps)
            at, ahead = np.nonzero(~np.isnan(y) & (windows.origins + steps < stop))
            codes, forecasts = series[piece][at], np.moveaxis(forecast(windows), 0, 2)
            known = (codes, starts[piece][at], ahead, y[at, ahead], naive_errors[codes])
            parts.append((*known, windows.summary[at, 0], forecasts[at, ahead]))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, index: np.ndarray) -> Self:
        return type(self)(*(part[index] for part in self))

    @property
    def target_count(self) -> int:
        """Origins overlap, so there are fewer distinct targets than entries."""
        ticks = self.origins + self.steps
        return len(np.unique(self.series * (np.ptp(ticks) + 1) + ticks))

    def rows(self, dataset: Dataset) -> np.ndarray:
        """Each entry's row of the table."""
        index = Panel.from_arrays(dataset.arrays).index(self.series, self.origins + self.steps)
        return dataset.arrays["row_at"][index]

    def series_mase(self, predictions: np.ndarray) -> np.ndarray:
        """By the series' code; NaN for one that has no entry or no denominator."""
        totals = np.bincount(self.series, np.abs(predictions - self.y) / self.naive_errors)
        counts = np.bincount(self.series)
        return totals / np.where(counts > 0, counts, np.nan)

    def mase(self, predictions: np.ndarray) -> float:
        """The mean over the series. NaN if none ever changed."""
        by_series = self.series_mase(predictions)
        return np.nan if np.isnan(by_series).all() else float(np.nanmean(by_series))


def backtest_windows(
    step: SeriesStep, panel: Panel, origins: list[int], stop: int, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """The series and origins that have a known value shortly before, and one to forecast."""
    series, starts = np.arange(len(panel)).repeat(len(origins)), np.tile(origins, len(panel))
    before = panel.ends(series, starts)
    after = panel.ends(series, np.minimum(starts + step.horizon, stop))
    is_live = (before > np.maximum(panel.first[series], starts - step.window)) & (after > before)
    if not is_live.any():
        raise TabfitError(
            "The series have too many gaps to backtest: none has values on both sides of an origin."
        )
    chosen = subsample(np.unique(series[is_live]), max(1, most // step.horizon // len(origins)))
    kept = is_live & np.isin(series, chosen)
    return series[kept], starts[kept]
