"""Normalised conformal intervals (Papadopoulos et al., 2008), from out-of-fold errors.

A small network learns how large the errors are where. Each error is divided by the size that a
member which never saw it expected, and the quantiles of those ratios set the bounds.
"""

from typing import Any

import numpy as np

from tabfit.features.dataset import Dataset
from tabfit.fitting.blending import Validated
from tabfit.models import Fitted
from tabfit.models.mlp import MlpModel
from tabfit.objectives import Array, Objective
from tabfit.predictor.blend import ERROR_NETWORK
from tabfit.predictor.intervals import (
    LEVELS,
    LOG_LIMIT,
    Intervals,
    normal_multiple,
    with_prediction_input,
)
from tabfit.sampling import subsample
from tabfit.settings.schema import Settings
from tabfit.training.callbacks import Monitors
from tabfit.training.schedule import suited_steps
from tabfit.training.trainer import AUXILIARY

FEWEST_ROWS, MOST_ROWS = 200, 6000
COMPARED_ROWS = 500
# Members differ about twice as much, in variance, on a new row as on one that they trained on.
UNSEEN_VARIANCE, LEAST_MARGIN = 2, 0.85
FOLDS, STEPS = 3, 60
TRUSTS = (0, 0.25, 0.5, 0.75, 1)
# Forward errors understate those further ahead, where the world has moved on. The margin is
# how far the worst fold lay above the average, within these limits.
FORECAST_MARGINS = (1.05, 1.15)
ERROR_MODEL: dict[str, Any] = dict(  # noqa: C408
    name="spread", kind="mlp", layers=[32, 32], activation="relu", residual=True, dropout=0,
    channels=2, knots=8, repeats=1, init="scaled", bias_init="zeros",
    loss="mse", huber_delta=1, quantile=0.5, scale_target=False,  # LaplaceScale takes their place.
    optimizer="muon", lr=0.015, weight_decay=0.08, noise_decay=0.005, averaging=0.05,
    schedule="plateau", warmup=0.05, epochs=None, batch_size=128, shuffle=True,
    checks=3, patience=None, restore_best=True,
)  # fmt: skip


class LaplaceScale(Objective):
    """The Laplace likelihood of an error's size `y`, given the logarithm of its expected size."""

    def loss(self, raw: Array, y: Array) -> Array:
        return raw.clamp(-LOG_LIMIT, LOG_LIMIT) + 2 - self.gradient(raw, y)

    def gradient(self, raw: Array, y: Array) -> Array:
        return 1 - y * raw.clamp(-LOG_LIMIT, LOG_LIMIT).neg().exp()


def with_intervals(validated: Validated, settings: Settings) -> Validated:
    dataset, sample = validated.dataset, validated.sample(MOST_ROWS)
    rows, raw, weight = sample.rows, sample.out_of_fold, dataset.weight[sample.rows]
    errors = sample.residuals
    is_forecast = dataset.split.is_forecast
    margin = (_forecast_margin if is_forecast else _ensemble_gain)(sample, errors)
    intervals, networks = Intervals(), {}
    if len(rows) < FEWEST_ROWS or not errors.any():
        below = above = conformal_quantiles(np.abs(errors), weight, LEVELS) * margin
    else:
        center, spread = float(raw.mean()), float(raw.std()) or 1
        intervals = intervals.replace(center=center, spread=spread, ignores_trend=is_forecast)
        x = intervals.network_inputs(dataset.features, dataset.take(rows), raw)
        fitted = _fit_error_sizes(
            dataset, rows, x, np.abs(errors) / np.abs(errors).mean(), settings
        )
        logs = fitted.out_of_fold.clip(-LOG_LIMIT, LOG_LIMIT)
        # From few rows the network exaggerates, so its sizes are taken to the power that is best.
        trust = min(TRUSTS, key=lambda power: _winkler_score(errors, np.exp(power * logs), weight))
        ratios = errors / np.exp(trust * logs) * margin
        # Each side gets half of what may fall outside, so skewed errors give lopsided intervals.
        below, above = (
            conformal_quantiles(side * ratios, weight, (1 + LEVELS) / 2).clip(min=0)
            for side in (-1, 1)
        )
        intervals = intervals.replace(trust=trust, architecture=fitted.network.architecture)
        networks[ERROR_NETWORK] = fitted.network
    intervals = intervals.replace(below=(-below).tolist(), above=above.tolist())
    return validated.replace_blend(networks, intervals=intervals)


def _forecast_margin(validated: Validated, errors: np.ndarray) -> float:
    fold = np.unique(validated.dataset.fold[validated.rows], return_inverse=True)[1]
    by_fold = np.bincount(fold, np.abs(errors)) / np.bincount(fold)
    return float(np.clip(by_fold.max() / (by_fold.mean() or 1), *FORECAST_MARGINS))


def _ensemble_gain(validated: Validated, errors: np.ndarray) -> float:
    """The error of a bagged ensemble, as a share of the out-of-fold error of its members.

    Averaging removes the members' variance (Krogh and Vedelsby, 1995). That is measured without
    targets, among the members that trained on a row, where it is lowest.
    """
    name, part = next(iter(validated.blend.spec.parts.items()))
    members, folds = part.architecture.members, validated.dataset.split.folds
    if members < folds or folds < 3 or not errors.any():
        return 1
    kept = subsample(np.arange(len(errors)), COMPARED_ROWS)
    rows = validated.rows[kept]
    outputs = validated.blend.networks[name].predict_members(validated.dataset.take(rows))
    trained = np.arange(members)[:, None] % folds != validated.dataset.fold[rows]
    # Medians, as a few huge errors say nothing of the rows that decide a 90% bound.
    deviation = part.weight * np.median(outputs.std(axis=0, ddof=1, where=trained))
    error = np.median(np.abs(errors[kept])) / normal_multiple(0.5)
    share = UNSEEN_VARIANCE * (deviation / error) ** 2 if error else 0
    return float(max(1 - share * (folds - 1) / members, LEAST_MARGIN**2) ** 0.5)


def conformal_quantiles(scores: np.ndarray, weight: np.ndarray, levels: Any) -> np.ndarray:
    """The score that a new one stays within, with at least each probability."""
    order = np.argsort(scores)
    ranks = np.cumsum(weight[order] / weight.mean(dtype=np.float64), dtype=np.float64)
    at = np.searchsorted(ranks, (len(scores) + 1) * np.asarray(levels) - 1e-6)
    # Few rows cannot vouch for a high level, so beyond them the tail is taken as exponential.
    beyond = -np.log(np.maximum(1 - np.asarray(levels), 1e-4)) / np.log(len(scores) + 1)
    return scores[order[at.clip(max=len(scores) - 1)]] * np.maximum(beyond, 1)


def _winkler_score(errors: np.ndarray, sizes: np.ndarray, weight: np.ndarray) -> float:
    """Of 90% intervals in proportion to `sizes`."""
    half = sizes * conformal_quantiles(np.abs(errors) / sizes, weight, 0.9)
    return float(np.average(winkler_scores(errors, half), weights=weight))


def winkler_scores(errors: np.ndarray, half: np.ndarray) -> np.ndarray:
    """Half of each row's Winkler score, for a 90% interval that reaches `half` to either side."""
    return half + 10 * np.maximum(np.abs(errors) - half, 0)


def _fit_error_sizes(
    source: Dataset, rows: np.ndarray, x: np.ndarray, sizes: np.ndarray, settings: Settings
) -> Fitted:
    units = source.unit[rows]
    if len(np.unique(units)) <= 10 * FOLDS:
        units = np.arange(len(rows))
    metadata = source.metadata.replace(features=with_prediction_input(source.features))
    unsplit = Dataset(metadata, x, sizes, source.weight[rows], np.zeros(len(rows), np.int8), units)
    dataset = unsplit.with_folds_by(units, FOLDS, settings.split.seed)
    model = MlpModel(**ERROR_MODEL, seed=settings.seed, effort=STEPS / suited_steps(dataset))
    trainer = AUXILIARY | {"precision": settings.trainer["precision"]}
    return MlpModel.fit([model], dataset, LaplaceScale(), trainer, Monitors())[0]
