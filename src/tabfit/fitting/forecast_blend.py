"""What a forecaster learns from its validation backtest: its blend and its intervals."""

import numpy as np
from scipy.optimize import minimize

from tabfit.fitting.calibration import conformal_quantiles, winkler_scores
from tabfit.forecasting.backtest import Backtest
from tabfit.networks.forecast import COMPONENTS, ErrorSizes
from tabfit.objectives import Objective
from tabfit.predictor.intervals import LEVELS, Intervals
from tabfit.sampling import subsample

# Prior shares of the COMPONENTS, for few training rows and for many, and the rows half way.
FEW_ROWS_SHARES, MANY_ROWS_SHARES = np.array([[0.2, 0.25, 0.1, 0.45, 0], [0.45, 0.4, 0.05, 0.1, 0]])
HALF_WAY_ROWS = 3000
# The penalty on leaving them, which doubles for a backtest of only so many targets.
PRIOR_STRENGTH, FEW_TARGETS = 0.05, 1000
SIZE_CHOICES = {
    "growth": (np.arange(0.5, 12) / 10).tolist(),
    "power": [0, 0.25, 0.5, 0.75, 1],
    "lookback_weight": [0.5, 1],
    "pooling": [0, 0.25, 0.5],
}
# Errors in a backtest understate those further on, the more so the fewer series and
# targets it has.
SERIES_MARGIN, TARGETS_MARGIN = 0.25, 6


def _units(backtest: Backtest) -> np.ndarray:
    """What makes the errors of all series comparable: as in MASE, or else the window's own."""
    units = np.fmax(backtest.naive_errors, backtest.summary[:, 0] / 5)
    return np.where(units > 0, units, np.inf)


def blend_shares(backtest: Backtest, objective: Objective, train_rows: int) -> np.ndarray:
    """Those with the lowest loss, shrunk towards a prior, as a backtest is brief."""
    prior = np.average([FEW_ROWS_SHARES, MANY_ROWS_SHARES], 0, [HALF_WAY_ROWS, train_rows])
    errors = backtest.forecasts - backtest.y[:, None]
    errors = (errors / _units(backtest)[:, None]).clip(-100, 100)
    zeros = np.zeros(len(errors))
    usual = objective.loss(errors @ prior, zeros).mean() + 1e-12
    strength = PRIOR_STRENGTH * (1 + FEW_TARGETS / backtest.target_count)

    def cost(shares: np.ndarray) -> tuple[float, np.ndarray]:
        blended, away = errors @ shares, shares - prior
        value = objective.loss(blended, zeros).mean() / usual + strength * away @ away
        gradient = objective.gradient(blended, zeros) @ errors / len(errors) / usual
        return value, gradient + 2 * strength * away

    total = {"type": "eq", "fun": lambda shares: shares.sum() - 1}
    bounds = [(0, 1)] * len(COMPONENTS)
    best = minimize(cost, prior, jac=True, bounds=bounds, constraints=total, method="SLSQP")
    shares = best.x.clip(min=0).round(2)
    return shares / shares.sum()


def calibrated(backtest: Backtest, predictions: np.ndarray) -> tuple[ErrorSizes, Intervals]:
    """Normalised conformal intervals, with the error sizes that give the best Winkler score."""
    kept = subsample(np.flatnonzero(backtest.summary[:, 1] > 0), 30_000)
    if not len(kept):  # Every series is all zeros.
        return ErrorSizes(), Intervals(below=[0.0] * len(LEVELS), above=[0.0] * len(LEVELS))
    backtest, predictions = backtest.take(kept), predictions[kept]
    errors, units = np.abs(predictions - backtest.y), _units(backtest)
    inputs = predictions, backtest.summary, backtest.steps
    noise = float(np.median(backtest.summary[:, 0] / backtest.summary[:, 1]))

    def winkler_score(sizes: ErrorSizes) -> float:
        expected = sizes.of(*inputs)
        half = expected * np.quantile(errors / expected, 0.9)
        return (winkler_scores(errors, half) / units).clip(max=500).mean()

    sizes = ErrorSizes(noise=noise)
    for name, choices in SIZE_CHOICES.items():
        # Of equal scores the first wins, so a single step leaves the growth of a random walk.
        sizes = min([sizes, *(sizes.replace(**{name: v}) for v in choices)], key=winkler_score)
    ratios = errors / sizes.of(*inputs)
    bounds = conformal_quantiles(ratios, np.ones(len(ratios)), LEVELS)
    series = len(np.unique(backtest.series))
    bounds *= 1 + SERIES_MARGIN / series**0.5 + TARGETS_MARGIN / backtest.target_count
    return sizes, Intervals(below=(-bounds).tolist(), above=bounds.tolist())
