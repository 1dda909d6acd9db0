"""The report of a forecast: its backtest by step ahead, and a few of its series."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tabfit.errors import counted
from tabfit.evaluation import plots
from tabfit.evaluation.backtest import Scored
from tabfit.evaluation.canvas import BLUE, GREY, ORANGE, label, panels
from tabfit.evaluation.diagnostics import Validation
from tabfit.evaluation.report import Report
from tabfit.predictor.forecaster import Forecaster
from tabfit.reading.dates import as_datetimes
from tabfit.series.keys import series_name
from tabfit.series.panel import Panel

PLOTTED_STEPS, LISTED_STEPS, LISTED_SERIES = 30, 7, 5
COLUMNS = {
    "test_mase": "MASE",
    "baseline_naive_test_mase": "Naive MASE",
    "test_rmse": "RMSE",
    "baseline_naive_test_rmse": "Naive RMSE",
    "test_interval_width": "Interval width",
}


class ForecastReport(Report):
    template = "report_forecast.html"

    def _examine(self, validation: Validation | None) -> None:
        predictor = self._predictor
        assert isinstance(predictor, Forecaster)
        self._step, self._scored = predictor.network.step, Scored.of(predictor, self._data)

    def _figures(self) -> Iterator[tuple[str, Figure | None]]:
        yield "loss", plots.loss_curves(self._outcome)
        if self._scored:
            yield "by_step", self._by_step(self._scored)
            yield "forecast", self._forecasts(self._scored)

    def _details(self) -> dict[str, Any]:
        if not (scored := self._scored):
            return {"by_step": []}
        by_step = scored.by_step(LISTED_STEPS)
        ranked = _ranked_series(scored)
        return {
            "season": counted(self._step.seasons.main, "step"),
            "examined": f"{len(ranked):,}",
            "by_step": [
                {"Steps ahead": f"{first} to {last}" if last > first else str(first)}
                | _row(figures)
                for (first, last), figures in by_step.items()
            ],
            "worst": [
                {"Series": self._name(code)} | _row(scored.of_series(code).figures())
                for code in ranked[::-1][:LISTED_SERIES]
            ],
        }

    def _name(self, code: int) -> str:
        step = self._step
        return series_name(step.keys[code], step.groups, self._predictor.schema) or step.target

    def _by_step(self, scored: Scored) -> Figure:
        by_step = scored.by_step(PLOTTED_STEPS)
        frame = pd.DataFrame(by_step.values(), index=[np.mean(ends) for ends in by_step])
        figure, (errors, coverage) = panels(2)
        name = "mase" if "test_mase" in frame else "rmse"
        errors.plot(frame[f"baseline_naive_test_{name}"], ".-", color=GREY, label="seasonal naive")
        errors.plot(frame[f"test_{name}"], ".-", color=BLUE, label="this model")
        errors.set(ylim=(0, None))
        coverage.plot(frame["test_coverage"], ".-", color=BLUE)
        coverage.axhline(level := self._predictor.spec.level, color=GREY, linestyle="--")
        lowest = min(level, frame["test_coverage"].min())
        coverage.set(ylim=(max(0, lowest - 0.2), 1.02))
        coverage.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        for axes, title in ((errors, name.upper()), (coverage, "Within the interval")):
            label(axes, title, "steps ahead")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        return figure

    def _forecasts(self, scored: Scored) -> Figure:
        found, ranked = scored.backtest, _ranked_series(scored)
        chosen: dict[int, list[str]] = {}
        for role, code in (
            ("largest", np.bincount(found.series, np.abs(found.y))[ranked].argmax()),
            ("typical", len(ranked) // 2),
            ("worst", -1),
        ):
            chosen.setdefault(ranked[code], []).append(role)
        figure, all_axes = panels(len(chosen))
        for axes, (code, labels) in zip(all_axes, chosen.items(), strict=True):
            role = f"{' and '.join(labels).capitalize()}: " if len(ranked) > 1 else ""
            self._draw_series(axes, code, scored.of_series(code), role + self._name(code))
        return figure

    def _draw_series(self, axes: Axes, code: int, scored: Scored, title: str) -> None:
        step, origin = self._step, scored.backtest.origins.max()
        last = scored.take(scored.backtest.origins == origin)
        panel = Panel.from_arrays(self._data.arrays)
        ticks = origin + np.arange(-min(step.window, 3 * max(step.horizon, 12)), step.horizon)
        y = panel.y[panel.index(np.array(code), ticks)]
        times = as_datetimes(seconds := step.timeline.seconds(ticks))
        ahead = times[last.backtest.steps - step.horizon]
        look: dict[str, Any] = {"marker": "." if len(ticks) < 150 else "", "linewidth": 1.2}
        axes.plot(times, y, color=BLUE, label="actual", **look)
        axes.plot(ahead, last.predictions, color=ORANGE, label="forecast", **look)
        name, edge = f"{self._predictor.spec.level:.0%} interval", 6 * (len(ahead) == 1)
        axes.fill_between(
            ahead, last.lower, last.upper, color=ORANGE, alpha=0.2, linewidth=edge, label=name
        )
        plots.label_dates(axes, title, seconds)


def _ranked_series(scored: Scored) -> np.ndarray:
    """The codes of the series in the backtest, from the lowest MASE to the highest."""
    codes = np.unique(scored.backtest.series)
    return codes[np.argsort(np.nan_to_num(scored.backtest.series_mase(scored.predictions)[codes]))]


def _row(figures: dict[str, float]) -> dict[str, Any]:
    row: dict[str, Any] = {label: figures.get(name) for name, label in COLUMNS.items()}
    return row | {"Within it": f"{figures['test_coverage']:.0%}"}
