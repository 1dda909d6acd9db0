"""The Theta method for many windows at once: smoothing with drift, on seasonally adjusted values.

Assimakopoulos and Nikolopoulos (2000), in the form of Hyndman and Billah (2003).
"""

from typing import NamedTuple

import numpy as np

from tabfit.forecasting.gaps import by_season, filled, nanmean, quietly

SMOOTHING = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0)
# The share of the window's linear trend that goes on.
DRIFT = 0.7
# A season counts this much as the one after it.
SEASON_DECAY = 0.8


class Theta(NamedTuple):
    """Each is [windows, 1], but for `forecast`: [windows, horizon]."""

    forecast: np.ndarray
    level: np.ndarray
    drift: np.ndarray
    smoothing: np.ndarray


@quietly
def theta(y: np.ndarray, season: int, horizon: int) -> Theta:
    """`y` is [windows, a whole number of seasons], with NaN for gaps."""
    is_positive = np.logical_not((y <= 0).any(1, keepdims=True))
    effects = _seasonal_effects(y, season, is_positive)
    factors = np.where(is_positive, np.exp(effects), 1)
    terms = np.where(is_positive, 0, effects)
    adjusted = ((by_season(y, season) - terms[:, None]) / factors[:, None]).reshape(y.shape)

    # Centred and scaled, so that float32 serves values of any size.
    adjusted -= (mean := nanmean(adjusted))
    size = np.maximum(nanmean(np.abs(adjusted)), 1e-300)
    level, drift, smoothing = _smooth((adjusted / size).T.astype(np.float32, order="C"))
    level, drift = mean + level * size, drift * size
    ahead = np.arange(horizon)
    trend = level + drift * (ahead + 1)
    forecast = trend * factors.take(ahead % season, 1) + terms.take(ahead % season, 1)
    return Theta(forecast, level, drift, smoothing)


def _seasonal_effects(y: np.ndarray, season: int, is_positive: np.ndarray) -> np.ndarray:
    """[windows, season] by classical decomposition: logarithms of factors, or else terms."""
    if season == 1:
        return np.zeros((len(y), 1))
    trend = _centred_mean(y, season)
    detrended = y - trend
    detrended[is_positive[:, 0]] = np.log((y / trend)[is_positive[:, 0]])
    detrended = by_season(detrended, season)
    known = np.isfinite(detrended)
    weights, mask = SEASON_DECAY ** np.arange(known.shape[1])[::-1], known.astype(float)
    total = weights @ mask
    effects = filled(weights @ np.where(known, detrended, 0) / total)
    effects -= effects.mean(1, keepdims=True)
    # James-Stein shrinkage takes the place of the usual test for seasonality.
    seasons = nanmean(total**2 / (weights**2 @ mask))
    noise = nanmean(np.square(detrended - effects[:, None]).reshape(y.shape))
    share = 1 - noise / np.maximum(seasons - 1, 0.5) / np.square(effects).mean(1, keepdims=True)
    return effects * filled(share.clip(0, 1))


def _centred_mean(y: np.ndarray, season: int) -> np.ndarray:
    """Over one season around each value; NaN where a third of that is missing, or at the ends."""
    shape = len(y), y.shape[1] + 1
    sums, seen = np.zeros(shape), np.zeros(shape, dtype=np.int32)
    filled(y).cumsum(1, out=sums[:, 1:])
    (~np.isnan(y)).cumsum(1, dtype=np.int32, out=seen[:, 1:])
    counts = seen[:, season:] - seen[:, :-season]
    means = (sums[:, season:] - sums[:, :-season]) / counts
    means[(seen[:, 1 : means.shape[1] + 1] == 0) | (3 * counts <= 2 * season)] = np.nan
    if season % 2 == 0:
        means = (means[:, 1:] + means[:, :-1]) / 2
    centred = np.full(y.shape, np.nan)
    centred[:, season // 2 : -(season // 2)] = means
    return centred


def _smooth(y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last level, the drift and the smoothing, averaged over SMOOTHING by likelihood.

    `y` is [steps, windows], so that each step reads one row.
    """
    values, mask = filled(y), (~np.isnan(y)).astype(np.float32)
    counts, time = mask.cumsum(0), np.arange(len(y))[:, None] * mask
    time = (time - time.sum(0) / counts[-1]) * mask
    drift = DRIFT * filled((time * values).sum(0) / np.square(time).sum(0)).astype(np.float32)

    # The level starts as a running mean, whose first error says nothing about the smoothing.
    least, is_scored = 1 / np.maximum(counts, 1), (counts > 1).astype(np.float32)
    is_plain = ((least <= SMOOTHING[0]) & (mask > 0)).all(1).tolist()
    smoothing = np.array(SMOOTHING, dtype=np.float32)[:, None].repeat(y.shape[1], 1)
    level, squares = np.zeros((2, *smoothing.shape), dtype=np.float32)
    for at, value in enumerate(values):
        level += drift
        error = value - level
        if is_plain[at]:
            squares += error * error
            level += error * smoothing
        else:
            error *= mask[at]
            squares += error * error * is_scored[at]
            level += error * np.maximum(smoothing, least[at])
    logits = -counts[-1] / 2 * np.log(squares + 1e-9)
    likelihood = np.exp(logits - logits.max(0))
    likelihood /= likelihood.sum(0)
    level, smoothing = (level * likelihood).sum(0), (smoothing * likelihood).sum(0)
    return level[:, None], drift[:, None], smoothing[:, None]
