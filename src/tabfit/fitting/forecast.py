"""Training a forecaster: its networks, then their blend and intervals from a backtest."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tabfit.errors import TabfitError
from tabfit.features.dataset import Dataset
from tabfit.fitting.forecast_blend import blend_shares, calibrated
from tabfit.fitting.train import Diverged, Fit, Fits, model_spec
from tabfit.forecasting.backtest import Backtest, backtest_windows
from tabfit.models.forecast import (
    ALL,
    EARLY,
    ForecastModel,
    WindowNetworks,
    fit_linear,
    train_networks,
)
from tabfit.networks.forecast import (
    COMPONENTS,
    ForecastArchitecture,
    ForecastEnsemble,
    series_step,
)
from tabfit.networks.window import WindowMlp
from tabfit.objectives import Objective, ranking_metric
from tabfit.predictor.blend import Blend, BlendSpec, Part
from tabfit.predictor.forecaster import Forecaster
from tabfit.series.panel import Panel
from tabfit.settings.schema import Settings
from tabfit.splitters.rolling import RollingSplitter
from tabfit.steps.series import SeriesStep
from tabfit.training.callbacks import Monitors
from tabfit.training.trainer import compute_dtype
from tabfit.training.window_pool import Examples, draw_origins, make_examples

# Each window is trained on about this often, and all of them hold at most so many values.
PASSES, POOL_VALUES = 4, 10_000_000
VALIDATION_ENTRIES, CHECKED_WINDOWS = 100_000, 1000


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
    history = _newest_history(step, panel, split.train_end)
    floors = _floors(panel, split.train_end, settings.model.adjust_predictions)

    def result(settings: Settings, window: WindowNetworks, row: WindowNetworks) -> Fit | Diverged:
        if window.diverged or row.diverged:
            return Diverged(f"Training diverged at model.lr={settings.model.lr:g}. Lower it.")
        early = _ensemble(dataset, window.early, row.early, early_linear)
        origins, stop = split.validation_origins, split.train_end
        backtest = Backtest.run(step, panel, origins, stop, early.components, VALIDATION_ENTRIES)
        shares = blend_shares(backtest, objective, split.train_rows)
        predictions = np.maximum(backtest.forecasts @ shares, floors[backtest.series])
        sizes, intervals = calibrated(backtest, predictions)
        network = _ensemble(
            dataset,
            window.final,
            row.final,
            linear,
            history_shapes={name: list(array.shape) for name, array in history.items()},
            shares=dict(zip(COMPONENTS, shares.tolist(), strict=True)),
            error_sizes=sizes,
        )
        network.floors = floors
        for name, array in network.panel.items():
            array[...] = history[name]
        parts = {"main": Part(architecture=network.architecture)}
        spec = BlendSpec(objective=objective, parts=parts, intervals=intervals)
        blend = Blend(spec, dataset.features, {"main": network})
        steps, naive = models[0].steps(dataset), backtest.forecasts[:, COMPONENTS.index("naive")]
        facts = {
            "steps": steps,
            "best_step": steps,
            "train_seconds": (time.perf_counter() - started) / len(trials),
            "val_mase": backtest.mase(predictions),
            "baseline_naive_val_mase": backtest.mase(naive),
            f"baseline_naive_val_{metric.name}": metric(backtest.y, naive),
            **{f"{name}_share": share for name, share in network.architecture.shares.items()},
        }
        return Fit(
            Forecaster(model_spec(dataset, settings), blend),
            backtest.rows(dataset),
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
        f"model.loss={settings.model.loss}": Objective.of(settings).variance_power,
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
    dataset: Dataset, window: WindowMlp, row: WindowMlp, linear: np.ndarray, **fields: Any
) -> ForecastEnsemble:
    network = ForecastArchitecture(
        members=1, window=window.architecture, row=row.architecture, **fields
    ).build(dataset.features)
    network.window, network.row, network.linear = window, row, linear
    return network


def _newest_history(step: SeriesStep, panel: Panel, stop: int) -> dict[str, np.ndarray]:
    """What the next forecast of each series needs, and no more."""
    series = np.arange(len(panel))
    ends = panel.ends(series, stop)
    kept = panel.observations(series, ends - step.memory, ends + step.horizon)
    ages = ends[kept.series] - kept.ticks
    kept.y[ages <= 0] = np.nan
    kept.covariates[ages <= 0, len(step.with_role("known")) :] = np.nan
    kept.covariates[ages > step.window] = np.nan
    return Panel.of(panel.static, kept).arrays()


def _floors(panel: Panel, stop: int, is_floored: bool) -> np.ndarray:
    series, ticks = panel.locate(np.flatnonzero(panel.y < 0))
    floors = np.full(len(panel) + 1, 0 if is_floored else -np.inf, dtype=np.float32)
    if len(signed := series[ticks < stop]):
        floors[signed] = floors[-1] = -np.inf
    return floors
