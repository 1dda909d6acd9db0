"""The plots of a run."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator
from numpy.typing import ArrayLike

from tabfit.evaluation.canvas import BLUE, GREY, ORANGE, label, panels, shortened, tick_text
from tabfit.evaluation.diagnostics import Dependence, Diagnostics
from tabfit.evaluation.outcome import Outcome
from tabfit.evaluation.reference import Predicted
from tabfit.reading.dates import as_datetimes, date_text
from tabfit.reading.rows import Rows

FORECAST_POINTS, LIFT_GROUPS = 120, 10
LOSSES = {"train_loss": ("training", BLUE), "val_loss": ("validation", ORANGE)}
ERROR = "predicted − actual"


def _dots(axes: Axes, x: np.ndarray, y: np.ndarray, **look: object) -> None:
    size, alpha = (4, 0.6) if len(x) < 500 else (2.5, 0.45)
    look = {"color": BLUE, "alpha": alpha, "markersize": size} | look
    axes.plot(x, y, "o", markeredgewidth=0, rasterized=True, **look)  # type: ignore[arg-type]


def label_dates(axes: Axes, title: str, seconds: np.ndarray) -> None:
    """With the period in words: matplotlib would name the month of the last tick."""
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=5))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))
    days = (date_text(end(seconds))[:10] for end in (np.nanmin, np.nanmax))
    label(axes, title, " to ".join(dict.fromkeys(days)))


def loss_curves(outcome: Outcome) -> Figure | None:
    """None for a model that is solved in a step or two."""
    if len(outcome.curves.get("train_loss", [])) < 3:
        return None
    model = outcome.settings.model
    figure, (axes,) = panels()
    losses: list[float] = []
    for name, (part, color) in LOSSES.items():
        if points := outcome.curves.get(name):
            steps, values = zip(*points, strict=True)
            marker = "o" if len(steps) < 30 else ""
            axes.plot(steps, values, marker=marker, markersize=3, color=color, label=part)
            losses += values
    if max(losses) > 100 * min(losses) > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(FuncFormatter(tick_text))
        axes.yaxis.set_minor_locator(NullLocator())
    best, last = outcome.metrics["best_step"], outcome.metrics["steps"]
    if best < last:
        kept = best / last * (model.epochs or last)
        axes.axvline(kept, color=GREY, linewidth=1, linestyle="--", label="weights kept")
    label(axes, f"Loss ({model.loss})", "epoch" if model.epochs else "step")
    return figure


def coefficient_curves(outcome: Outcome) -> Figure | None:
    curves = {
        k: v for k, v in outcome.curves.items() if k.startswith(("intercept", "coefficient/"))
    }
    if len(curves.get("intercept", [])) < 3:
        return None
    figure, all_axes = panels(len(curves))
    for axes, (name, points) in zip(all_axes, curves.items(), strict=True):
        axes.plot(*zip(*points, strict=True), color=BLUE)
        title = shortened(name.replace("coefficient/", "slope of "))
        unit = "epoch" if outcome.settings.model.epochs else "step"
        label(axes, f"{title}: {points[-1][1]:.4g}", unit)
    return figure


def columns_over_time(
    rows: Rows, datetime: str, names: list[str], test_from: float | None
) -> Figure:
    figure, all_axes = panels(len(names))
    times = as_datetimes(rows.values[datetime])
    for axes, name in zip(all_axes, names, strict=True):
        _dots(axes, times, rows.values[name], markersize=2.2)
        if test_from is not None:
            test_period = date2num([np.datetime64(int(test_from), "s"), np.nanmax(times)])
            axes.axvspan(*test_period, color=ORANGE, alpha=0.12, linewidth=0)
        label_dates(axes, name, rows.values[datetime])
    return figure


def predicted_against_actual(found: Predicted, target: str) -> Figure:
    figure, (axes,) = panels()
    _dots(axes, found.predictions, found.y, label="a row")
    ends = [found.predictions.min(), found.predictions.max()]
    axes.plot(ends, ends, color=ORANGE, linewidth=1.2, label="exactly right")
    label(axes, f"True values of “{shortened(target, 24)}”", "predicted")
    return figure


def residuals(found: Predicted) -> Figure:
    figure, (scatter, histogram) = panels(2)
    _dots(scatter, found.predictions, errors := found.residuals)
    scatter.axhline(0, color=ORANGE, linewidth=1.2)
    label(scatter, f"Errors ({ERROR})", "predicted")
    low, high = np.quantile(errors, [0.002, 0.998])
    span = (low - 1e-9 * (1 + abs(low)), high + 1e-9 * (1 + abs(high)))  # Never empty.
    counts, edges = np.histogram(errors.clip(*span), 40, span)
    histogram.stairs(counts, edges, fill=True, color=BLUE, alpha=0.8)
    label(histogram, "Rows by error; the ends hold all beyond", ERROR)
    return figure


def lift_groups(found: Predicted, exposure: np.ndarray) -> np.ndarray:
    """[2, groups]: actual and predicted rates, in groups of equal exposure by predicted rate."""
    order = np.argsort(found.predictions / exposure, kind="stable")
    size = (exposure * found.weight)[order]
    groups = ((np.cumsum(size) - size / 2) / size.sum() * LIFT_GROUPS).astype(int)
    groups = np.unique(groups, return_inverse=True)[1]
    totals = [np.bincount(groups, (values * found.weight)[order]) for values in found[:2]]
    return np.array(totals) / np.bincount(groups, size)


def lift(found: Predicted, exposure: np.ndarray, unit: str | None) -> Figure:
    figure, (axes,) = panels()
    actual, predicted = lift_groups(found, exposure)
    places = np.arange(1, len(actual) + 1)
    axes.bar(places, actual, color=BLUE, alpha=0.75, label="actual")
    axes.plot(places, predicted, "o-", color=ORANGE, markersize=4, label="expected")
    axes.set_xticks(places)
    axes.grid(visible=False, axis="x")
    title = f"Lift: per unit of “{shortened(unit, 22)}”" if unit else "Lift: the mean of each tenth"
    label(axes, title, "tenths, from the lowest prediction")
    return figure


def forecast(found: Diagnostics, datetime: str) -> Figure:
    """The newest rows, averaged where they share a time."""
    seconds, position = np.unique(found.rows.values[datetime], return_inverse=True)
    actual, predictions, *bounds = (
        (np.bincount(position, values) / np.bincount(position))[-FORECAST_POINTS:]
        for values in (found.predicted.y, found.predicted.predictions, *found.bounds)
    )
    times = as_datetimes(seconds := seconds[-FORECAST_POINTS:])
    figure, (axes,) = panels()
    _dots(axes, times, actual, alpha=1, markersize=3, label="actual", zorder=3)
    axes.plot(times, predictions, color=ORANGE, linewidth=1.2, label="predicted")
    if bounds:
        lower, upper = bounds
        axes.fill_between(times, lower, upper, color=ORANGE, alpha=0.2, lw=0, label="interval")
    label_dates(axes, f"The newest {found.part} rows", seconds)
    return figure


def fitted_line(found: Diagnostics, column: str) -> Figure:
    x = found.rows.values[column]
    order = np.argsort(x)
    figure, (axes,) = panels()
    _dots(axes, x, found.predicted.y, label=f"{found.part} rows")
    axes.plot(x[order], found.outputs[0, order], color=ORANGE, linewidth=2, label="model")
    label(axes, found.predictor.schema.target, column)
    return figure


def importance(rises: dict[str, float], metric_label: str) -> Figure:
    names = list(rises)[:9][::-1]
    figure, (axes,) = panels(left=1.6)
    axes.barh(range(len(names)), [rises[name] for name in names], color=BLUE, height=0.65)
    axes.set_yticks(range(len(names)), [shortened(name, 18) for name in names])
    axes.grid(visible=False, axis="y")
    label(axes, f"Rise in {metric_label} when shuffled")
    return figure


def dependence(curves: list[Dependence]) -> Figure:
    figure, all_axes = panels(len(curves))
    for axes, curve in zip(all_axes, curves, strict=True):
        title = f"Prediction by {curve.column}"
        if curve.is_ordered:
            at: ArrayLike = curve.values
            if isinstance(curve.values[0], str):
                at, stride = np.arange(len(curve.values)), -(-len(curve.values) // 7)
                axes.set_xticks(at[::stride], map(str, curve.values[::stride]))
            axes.plot(at, curve.predictions, color=BLUE, marker="o", markersize=3)
        else:  # Levels go inside the panel, where a long name has room.
            places = -np.argsort(np.argsort(-curve.predictions))
            axes.plot(curve.predictions, places, "o", color=BLUE)
            axes.set(yticks=[], ylim=(-len(places) + 0.4, 0.6))
            middle = (curve.predictions.min() + curve.predictions.max()) / 2
            for level, x, y in zip(curve.values, curve.predictions, places, strict=True):
                offset, side = (-7, "right") if x > middle else (7, "left")
                text = shortened(str(level), 16)
                axes.annotate(
                    text, (x, y), (offset, 0), textcoords="offset points", ha=side, va="center"
                )
        label(axes, title, "" if curve.is_ordered else "mean prediction")
    return figure
