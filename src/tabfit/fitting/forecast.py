"""Training a forecaster: its networks, then their blend and intervals from a backtest."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from tabfit.errors import TabfitError
from tabfit.features.dataset import Dataset
from tabfit.fitting.calibration import conformal_quantiles
from tabfit.fitting.train import Diverged, Fit, Fits, model_spec
from tabfit.forecasting.backtest import Backtest, backtest_windows
from tabfit.models.forecast import ALL, EARLY, ForecastModel, Trained, fit_linear, train_networks
from tabfit.networks.forecast import (
    COMPONENTS,
    ErrorSizes,
    ForecastArchitecture,
    ForecastEnsemble,
    series_step,
)
from tabfit.networks.window import WindowMlp
from tabfit.objectives import Objective, ranking_metric
from tabfit.predictor.blend import Blend, BlendSpec, Part
from tabfit.predictor.forecaster import Forecaster
from tabfit.predictor.intervals import LEVELS, Intervals
from tabfit.sampling import subsample
from tabfit.series.panel import Panel
from tabfit.settings.schema import Settings
from tabfit.splitters.rolling import RollingSplitter
from tabfit.steps.series import SeriesStep
from tabfit.training.callbacks import Monitors
from tabfit.training.trainer import compute_dtype
from tabfit.training.window_pool import Examples, draw_origins, make_examples

LOSSES = ("absolute", "mse", "huber", "quantile")
# Each window is trained on about this often, and all of them hold at most so many values.
PASSES, POOL_VALUES = 4, 10_000_000
VALIDATION_ENTRIES, CHECKED_WINDOWS = 100_000, 1000
# The blend starts from these shares of the COMPONENTS, and leaves them as far as that pays.
PRIOR_SHARES, PRIOR_STRENGTH = np.array([0.45, 0.4, 0.05, 0.1, 0]), 0.05
SIZE_CHOICES = {
    "growth": (np.arange(0.5, 12) / 10).tolist(),
    "power": [0, 0.25, 0.5, 0.75, 1],
    "patience": [0.5, 1],
    "pooling": [0, 0.25, 0.5],
}
# Errors in a backtest understate those further on, the more so the fewer series it has.
MARGIN = 0.2


def fit_forecasts(
    models: Sequence[ForecastModel],
    dataset: Dataset,
    trials: Sequence[Settings],
    monitors: Monitors,
) -> Fits:
    started, settings, split = time.perf_counter(), trials[0], _checked_split(dataset, trials[0])
    step, panel = series_step(dataset.features), Panel.from_arrays(dataset.arrays)
    objective, metric, trainer = Objective.of(settings), ranking_metric(settings), settings.trainer
    by_window, by_row = zip(*_folds(models[0], dataset, panel, split, settings), strict=True)

    first, second = _halves(monitors)
    windows = train_networks(
        models, dataset, by_window, objective, trainer, first, older_inputs=step.window // 2
    )
    row_models = [model.for_rows() for model in models]
    rows = train_networks(row_models, dataset, by_row, objective, trainer, second)
    early_linear, linear = fit_linear(by_window[EARLY]), fit_linear(by_window[ALL])
    del by_window, by_row
    history = _newest_history(step, panel, split.train_end) | {
        "floors": _floors(panel, split.train_end, settings.model.adjust_predictions)
    }

    def result(settings: Settings, window: Trained, row: Trained) -> Fit | Diverged:
        if window.diverged or row.diverged:
            return Diverged(f"Training diverged at model.lr={settings.model.lr:g}. Lower it.")
        early = _ensemble(dataset, window.early, row.early, {"linear": early_linear})
        origins, stop = split.validation_origins, split.train_end
        found = Backtest.run(step, panel, origins, stop, early.components, VALIDATION_ENTRIES)
        shares = _blend_shares(found, objective)
        floors = history["floors"].numpy()[found.series]
        predictions = np.maximum(found.forecasts @ shares, floors)
        sizes, intervals = _calibrated(found, predictions)
        network = _ensemble(
            dataset,
            window.final,
            row.final,
            history | {"linear": linear},
            shares=dict(zip(COMPONENTS, shares.tolist(), strict=True)),
            error_sizes=sizes,
        )
        parts = {"main": Part(architecture=network.architecture)}
        spec = BlendSpec(objective=objective, parts=parts, intervals=intervals)
        blend = Blend(spec, dataset.features, {"main": network})
        steps, naive = models[0].steps(dataset), found.forecasts[:, COMPONENTS.index("naive")]
        facts = {
            "steps": steps,
            "best_step": steps,
            "train_seconds": (time.perf_counter() - started) / len(trials),
            "val_mase": found.mase(predictions),
            "baseline_naive_val_mase": found.mase(naive),
            f"baseline_naive_val_{metric.name}": metric(found.y, naive),
            **{f"{name}_share": share for name, share in network.architecture.shares.items()},
        }
        return Fit(
            Forecaster(model_spec(dataset, settings), blend),
            found.rows(dataset),
            predictions,
            window.curves | {f"row_{name}": points for name, points in row.curves.items()},
            {name: value for name, value in facts.items() if np.isfinite(value)},
        )

    return Fits(list(map(result, trials, windows, rows)), baseline=None)


def _checked_split(dataset: Dataset, settings: Settings) -> RollingSplitter:
    refused = {
        "features.lags": settings.features.lags,
        "features.log_target": settings.features.log_target,
        "data.weight": settings.data.weight,
        "data.exposure": settings.data.exposure,
        "model.epochs": settings.model.epochs,
        f"model.loss={settings.model.loss}": settings.model.loss not in LOSSES,
        f"split.by={settings.split.by}": not isinstance(dataset.split, RollingSplitter),
    }
    if name := next((name for name, value in refused.items() if value), None):
        raise TabfitError(f"model=forecast does not take {name}. Leave it unset.")
    assert isinstance(dataset.split, RollingSplitter)
    return dataset.split


def _folds(
    model: ForecastModel, dataset: Dataset, panel: Panel, split: RollingSplitter, settings: Settings
) -> list[tuple[Examples, Examples]]:
    """The examples before the validation period, within it, and of all training rows."""
    step, random = series_step(dataset.features), np.random.default_rng(settings.split.seed)
    wanted = model.steps(dataset) * model.windows_a_step // PASSES
    count = max(1, min(wanted, POOL_VALUES // step.lookback))
    origins, stop = split.validation_origins, split.train_end
    drawn = [
        (*draw_origins(step, panel, origins[0], count // 2 + 1, random), origins[0]),
        (*backtest_windows(step, panel, origins, stop, CHECKED_WINDOWS * step.horizon), stop),
        (*draw_origins(step, panel, stop, count, random), stop),
    ]
    degree, dtype = int(Objective.of(settings).degree), compute_dtype(settings.trainer, True)
    return [make_examples(step, panel, *windows, degree, dtype, random) for windows in drawn]


def _halves(monitors: Monitors) -> tuple[Monitors, Monitors]:
    """For two trainings in a row. After an interruption the first is repeated."""
    report = monitors.on_progress
    halved = report and (lambda share: report(share / 2))
    return Monitors(monitors.on_curves, halved), Monitors(None, halved, monitors.checkpoint)


def _ensemble(
    dataset: Dataset,
    window: WindowMlp,
    row: WindowMlp,
    buffers: dict[str, Tensor],
    **fields: Any,
) -> ForecastEnsemble:
    shapes = {k: list(v.shape) for k, v in buffers.items() if k not in ("linear", "floors")}
    network = ForecastArchitecture(
        members=1, window=window.architecture, row=row.architecture, history_shapes=shapes, **fields
    ).build(dataset.features)
    network.window, network.row = window, row
    network.load_state_dict(buffers, strict=False)
    return network


def _newest_history(step: SeriesStep, panel: Panel, stop: int) -> dict[str, Tensor]:
    """What the next forecast of each series needs, and no more."""
    series = np.arange(len(panel))
    ends = panel.ends(series, stop)
    kept = panel.observations(series, ends - step.memory, ends + step.horizon)
    ages = ends[kept.series] - kept.ticks
    kept.y[ages <= 0] = np.nan
    kept.covariates[ages <= 0, len(step.with_role("known")) :] = np.nan
    kept.covariates[ages > step.window] = np.nan
    arrays = Panel.of(panel.static, kept).arrays()
    return {name: torch.from_numpy(np.array(array)) for name, array in arrays.items()}


def _floors(panel: Panel, stop: int, is_floored: bool) -> Tensor:
    series, ticks = panel.locate(np.flatnonzero(panel.y < 0))
    floors = torch.full((len(panel) + 1,), 0 if is_floored else -np.inf, dtype=torch.float32)
    if len(signed := series[ticks < stop]):
        floors[signed] = floors[-1] = -np.inf
    return floors


def _units(found: Backtest) -> np.ndarray:
    """What makes the errors of all series comparable: as in MASE, or else the window's own."""
    units = np.fmax(found.naive_errors, found.summary[:, 0] / 5)
    return np.where(units > 0, units, np.inf)


def _blend_shares(found: Backtest, objective: Objective) -> np.ndarray:
    """Those with the lowest loss, shrunk towards PRIOR_SHARES, as a backtest is brief."""
    errors = ((found.forecasts - found.y[:, None]) / _units(found)[:, None]).clip(-100, 100)
    zeros = np.zeros(len(errors))
    usual = objective.loss(errors @ PRIOR_SHARES, zeros).mean() + 1e-12
    strength = PRIOR_STRENGTH * (1 + 30 * (1 + found.steps.max()) / len(errors))

    def cost(shares: np.ndarray) -> tuple[float, np.ndarray]:
        blended, away = errors @ shares, shares - PRIOR_SHARES
        value = objective.loss(blended, zeros).mean() / usual + strength * away @ away
        gradient = objective.gradient(blended, zeros) @ errors / len(errors) / usual
        return value, gradient + 2 * strength * away

    total = {"type": "eq", "fun": lambda shares: shares.sum() - 1}
    bounds = [(0, 1)] * len(COMPONENTS)
    best = minimize(cost, PRIOR_SHARES, jac=True, bounds=bounds, constraints=total, method="SLSQP")
    shares = best.x.clip(min=0).round(2)
    return shares / shares.sum()


def _calibrated(found: Backtest, predictions: np.ndarray) -> tuple[ErrorSizes, Intervals]:
    """Normalised conformal intervals, with the error sizes that give the best Winkler score."""
    kept = subsample(np.flatnonzero(found.summary[:, 1] > 0), 30_000)
    if not len(kept):  # Every series is all zeros.
        return ErrorSizes(), Intervals(below=[0.0] * len(LEVELS), above=[0.0] * len(LEVELS))
    found, predictions = found.take(kept), predictions[kept]
    errors, units = np.abs(predictions - found.y), _units(found)
    inputs = [torch.from_numpy(part) for part in (predictions, found.summary, found.steps)]
    noise = float(np.median(found.summary[:, 0] / found.summary[:, 1]))

    def winkler_score(sizes: ErrorSizes) -> float:
        expected = sizes.of(*inputs).numpy()
        half = expected * np.quantile(errors / expected, 0.9)
        return ((half + 10 * np.maximum(errors - half, 0)) / units).clip(max=500).mean()

    sizes = ErrorSizes(noise=noise)
    for name, choices in SIZE_CHOICES.items():
        # Of equal scores the first wins, so a single step leaves the growth of a random walk.
        sizes = min([sizes, *(sizes.replace(**{name: v}) for v in choices)], key=winkler_score)
    ratios = errors / sizes.of(*inputs).numpy()
    bounds = conformal_quantiles(ratios, np.ones(len(ratios)), LEVELS)
    bounds *= 1 + MARGIN / len(np.unique(found.series)) ** 0.25
    return sizes, Intervals(below=(-bounds).tolist(), above=bounds.tolist())
