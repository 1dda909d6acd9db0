"""The Theta method for many windows at once: smoothing with drift, on seasonally adjusted values.

Assimakopoulos and Nikolopoulos (2000), in the form of Hyndman and Billah (2003).
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

SMOOTHING = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0)
# The share of the window's linear trend that goes on.
DRIFT = 0.7
# A season counts this much as the one after it.
SEASON_DECAY = 0.8


class Theta(NamedTuple):
    """Each is [windows, 1], but for `forecast`: [windows, horizon]."""

    forecast: Tensor
    level: Tensor
    drift: Tensor
    smoothing: Tensor


def theta(y: Tensor, season: int, horizon: int) -> Theta:
    """`y` is [windows, a whole number of seasons], with NaN for gaps."""
    is_positive = ~(y <= 0).any(1, keepdim=True)
    effects = _seasonal_effects(y, season, is_positive)
    factors = torch.where(is_positive, effects.exp(), 1)
    terms = torch.where(is_positive, 0, effects)
    cycles = y.unflatten(1, (-1, season))
    adjusted = ((cycles - terms[:, None]) / factors[:, None]).flatten(1)

    # Centred and scaled, so that float32 serves values of any size.
    mean = adjusted.nanmean(1, keepdim=True)
    size = (adjusted - mean).abs().nanmean(1, keepdim=True).clamp(min=1e-300)
    level, drift, smoothing = _smooth(((adjusted - mean) / size).float())
    level, drift = mean + level * size, drift * size
    ahead = torch.arange(horizon)
    trend = level + drift * (ahead + 1)
    forecast = trend * factors[:, ahead % season] + terms[:, ahead % season]
    return Theta(forecast, level, drift, smoothing)


def _seasonal_effects(y: Tensor, season: int, is_positive: Tensor) -> Tensor:
    """[windows, season] by classical decomposition: logarithms of factors, or else terms."""
    if season == 1:
        return y.new_zeros(len(y), 1)
    trend = _centred_mean(y, season)
    detrended = torch.where(is_positive, (y / trend).log(), y - trend).unflatten(1, (-1, season))
    ages = torch.arange(detrended.shape[1]).flip(0)
    weight = SEASON_DECAY ** ages[:, None] * ~detrended.isnan()
    total = weight.sum(1)
    effects = ((detrended.nan_to_num() * weight).sum(1) / total).nan_to_num()
    effects = effects - effects.mean(1, keepdim=True)
    # James-Stein shrinkage takes the place of the usual test for seasonality.
    seasons = (total**2 / weight.square().sum(1)).nanmean(1, keepdim=True)
    noise = (detrended - effects[:, None]).square().flatten(1).nanmean(1, keepdim=True)
    share = 1 - noise / (seasons - 1).clamp(min=0.5) / effects.square().mean(1, keepdim=True)
    return effects * share.clamp(0, 1).nan_to_num()


def _centred_mean(y: Tensor, season: int) -> Tensor:
    """Over one season around each value; NaN where a third of that is missing, or at the ends."""
    known = ~y.isnan()
    sums, counts = (functional.pad(part.cumsum(1), (1, 0)) for part in (y.nan_to_num(), known))
    counts = counts[:, season:] - counts[:, :-season]
    means = (sums[:, season:] - sums[:, :-season]) / counts
    has_begun = known.cumsum(1)[:, : means.shape[1]] > 0
    means = means.masked_fill(~has_begun | (3 * counts <= 2 * season), torch.nan)
    if season % 2 == 0:
        means = (means[:, 1:] + means[:, :-1]) / 2
    return functional.pad(means, (season // 2, season // 2), value=torch.nan)


def _smooth(y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The last level, the drift and the smoothing, averaged over SMOOTHING by likelihood."""
    known = ~y.isnan()
    time = torch.where(known, torch.arange(y.shape[1]), torch.nan)
    time = time - time.nanmean(1, keepdim=True)
    drift = DRIFT * ((time * y).nansum(1) / time.square().nansum(1)).nan_to_num()

    # Time first, so that each step reads one row. The level starts as a running mean.
    values, mask, counts = y.nan_to_num().T.contiguous(), known.T.float(), known.cumsum(1).T
    steps = zip(values, mask.contiguous(), (1 / counts.clamp(min=1)).contiguous(), strict=True)
    smoothing = torch.tensor(SMOOTHING)[:, None]
    level, squares = torch.zeros(2, len(SMOOTHING), len(y))
    for value, is_known, least in steps:
        error = (value - level.add_(drift)).mul_(is_known)
        squares.addcmul_(error, error * (least < 1))
        level.addcmul_(error, torch.maximum(smoothing, least))
    likelihood = torch.softmax(-counts[-1] / 2 * (squares + 1e-9).log(), dim=0)
    level, smoothing = (level * likelihood).sum(0), (smoothing * likelihood).sum(0)
    return level[:, None], drift[:, None], smoothing[:, None]
