"""The plots of a run."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from tabfit.evaluation.canvas import BLUE, GREY, ORANGE, panels, shortened, tick_text
from tabfit.evaluation.diagnostics import Dependence, Diagnostics
from tabfit.evaluation.outcome import Outcome
from tabfit.reading.dates import as_datetimes
from tabfit.reading.rows import Rows
from tabfit.sampling import subsample

MOST_POINTS = 2000
FORECAST_POINTS = 240
LOSSES = {"train_loss": ("training", BLUE), "val_loss": ("validation", ORANGE)}


def _dots(axes: Axes, x: np.ndarray, y: np.ndarray, **look: object) -> None:
    shown = subsample(np.arange(len(x)), MOST_POINTS)
    size = 4.5 if len(shown) < 500 else 3
    look = {"color": BLUE, "alpha": 0.55, "markersize": size} | look
    axes.plot(x[shown], y[shown], "o", markeredgewidth=0, rasterized=True, **look)  # type: ignore[arg-type]


def date_axis(axes: Axes) -> None:
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def loss_curves(outcome: Outcome) -> Figure:
    model = outcome.settings.model
    figure, (axes,) = panels(height=2.8)
    losses: list[float] = []
    for name, (label, color) in LOSSES.items():
        if points := outcome.curves.get(name):
            steps, values = zip(*points, strict=True)
            marker = "o" if len(steps) < 30 else ""
            axes.plot(steps, values, marker=marker, markersize=4, color=color, label=label)
            losses += values
    if losses and max(losses) > 30 * min(losses) > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(FuncFormatter(tick_text))
        axes.yaxis.set_minor_formatter(NullFormatter())
    best, last = outcome.metrics["best_step"], outcome.metrics["steps"]
    if best < last:
        kept = best / last * (model.epochs or last)
        axes.axvline(kept, color=GREY, linewidth=1, linestyle="--", label="weights kept")
    axes.set(title="Loss", xlabel="epoch" if model.epochs else "step", ylabel=model.loss)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3)
    return figure


def coefficient_curves(outcome: Outcome) -> Figure | None:
    curves = {
        k: v for k, v in outcome.curves.items() if k.startswith(("intercept", "coefficient/"))
    }
    if len(curves.get("intercept", [])) < 2:
        return None
    figure, all_axes = panels(len(curves), across=2, height=2.6)
    for axes, (name, points) in zip(all_axes, curves.items(), strict=True):
        axes.plot(*zip(*points, strict=True), color=BLUE)
        title = name.replace("coefficient/", "slope of ")
        axes.set(
            title=f"{title}: {points[-1][1]:.4g}",
            xlabel="epoch" if outcome.settings.model.epochs else "step",
        )
    return figure


def columns_over_time(
    rows: Rows, datetime: str, names: list[str], test_from: float | None
) -> Figure:
    figure, all_axes = panels(len(names), across=2, height=2.2)
    times = as_datetimes(rows.values[datetime])
    for axes, name in zip(all_axes, names, strict=True):
        _dots(axes, times, rows.values[name], markersize=2.2)
        if test_from is not None:
            test_period = date2num([np.datetime64(int(test_from), "s"), np.nanmax(times)])
            axes.axvspan(*test_period, color=ORANGE, alpha=0.12, linewidth=0)
        axes.set_title(shortened(name))
        date_axis(axes)
    return figure


def predicted_against_actual(found: Diagnostics) -> Figure:
    target, (predictions, *bounds) = shortened(found.predictor.schema.target), found.outputs
    figure, (axes,) = panels(height=4.2)
    ends = [min(predictions.min(), found.y.min()), max(predictions.max(), found.y.max())]
    if bounds:
        shown = subsample(np.arange(len(predictions)), 400)
        label = f"{found.predictor.spec.level * 100:g}% interval"
        axes.vlines(
            predictions[shown],
            bounds[0][shown],
            bounds[1][shown],
            color=BLUE,
            alpha=0.14,
            label=label,
            rasterized=True,
        )
    _dots(axes, predictions, found.y, label=f"{found.part} rows")
    axes.plot(ends, ends, color=GREY, linewidth=1, label="exactly right")
    axes.set(
        title="Predicted against actual",
        xlabel=f"{target}, predicted",
        ylabel=f"{target}, observed",
    )
    axes.legend(loc="upper left")
    return figure


def residuals(found: Diagnostics) -> Figure:
    figure, (scatter, histogram) = panels(2, across=2, height=2.9)
    _dots(scatter, found.outputs[0], -found.errors)
    scatter.axhline(0, color=GREY, linewidth=1)
    scatter.set(title="Residuals", xlabel="predicted", ylabel="actual − predicted")
    low, high = np.quantile(-found.errors, [0.002, 0.998])
    span = (low - 1e-9 * (1 + abs(low)), high + 1e-9 * (1 + abs(high)))  # Never empty.
    counts, edges = np.histogram(-found.errors, 40, span)
    histogram.stairs(counts, edges, fill=True, color=BLUE, alpha=0.8)
    histogram.set(title="Their distribution", xlabel="actual − predicted", ylabel="rows")
    return figure


def forecast(found: Diagnostics, datetime: str) -> Figure:
    """The newest test rows, averaged where they share a time."""
    seconds, position = np.unique(found.rows.values[datetime], return_inverse=True)
    actual, predictions, *bounds = (
        (np.bincount(position, values) / np.bincount(position))[-FORECAST_POINTS:]
        for values in (found.y, *found.outputs)
    )
    times = as_datetimes(seconds[-FORECAST_POINTS:])
    figure, (axes,) = panels(height=3)
    if bounds:
        axes.fill_between(
            times, bounds[0], bounds[1], color=BLUE, alpha=0.15, linewidth=0, label="interval"
        )
    axes.plot(times, predictions, color=BLUE, linewidth=1.2, label="predicted")
    _dots(axes, times, actual, color=ORANGE, alpha=1, markersize=3, label="actual")
    axes.set(title="The newest test rows", ylabel=shortened(found.predictor.schema.target))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3)
    date_axis(axes)
    return figure


def fitted_line(found: Diagnostics, column: str) -> Figure:
    x = found.rows.values[column]
    order = np.argsort(x)
    figure, (axes,) = panels(height=3.8)
    _dots(axes, x, found.y, label=f"{found.part} rows")
    axes.plot(x[order], found.outputs[0, order], color=ORANGE, linewidth=2, label="model")
    axes.set(
        title="The fit", xlabel=shortened(column), ylabel=shortened(found.predictor.schema.target)
    )
    axes.legend()
    return figure


def importance(rises: dict[str, float]) -> Figure:
    names = list(rises)[:12][::-1]
    figure, (axes,) = panels(height=0.9 + 0.24 * len(names), left=2.4)
    axes.barh(range(len(names)), [rises[name] for name in names], color=BLUE, height=0.65)
    axes.set_yticks(range(len(names)), map(shortened, names))
    axes.grid(visible=False, axis="y")
    axes.set(title="Importance", xlabel="rise in RMSE when the column is shuffled")
    return figure


def dependence(curves: list[Dependence]) -> Figure:
    figure, all_axes = panels(len(curves), across=2, height=2.4)
    for axes, curve in zip(all_axes, curves, strict=True):
        if isinstance(curve.values[0], str):
            places = range(len(curve.values))
            labels = [
                shortened(str(value) or "(missing)", 44 // len(places) + 2)
                for value in curve.values
            ]
            axes.plot(places, curve.predictions, "o", color=BLUE)
            axes.set_xticks(places, labels, fontsize=7.5)
            axes.margins(x=0.12)
        else:
            axes.plot(curve.values, curve.predictions, color=BLUE, marker="o", markersize=3)
        axes.set(title=shortened(curve.column), ylabel="mean prediction")
    return figure
