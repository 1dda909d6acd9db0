"""Windows of history, and what the window and row networks make of them."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabfit.forecasting.theta import theta
from tabfit.series.panel import Panel
from tabfit.steps.series import SeriesStep

# Earlier values are averaged between these ages, so recent ones keep their detail.
AGES = (0, 1, 2, 3, 4, 6, 9, 12, 18, 24, 36, 48, 72, 96, 168, 336, 504, 672)
SCALINGS = 2
PIECE_VALUES = 1_000_000


class Inputs(NamedTuple):
    """For each of the SCALINGS, a network's output is `(y - base) / scale`."""

    x: Tensor
    """[scalings, windows, features] or, for rows, [scalings, windows, steps, features]."""
    base: Tensor
    """[windows, steps]."""


class Windows:
    """The values of each of `series` before its origin, which is the first tick to forecast.

    Each window is centred and scaled by itself, so that series of any size share one network.
    """

    def __init__(
        self,
        step: SeriesStep,
        panel: Panel,
        series: np.ndarray,
        origins: np.ndarray,
        y: Tensor | None = None,
        ages: np.ndarray | None = None,
    ) -> None:
        """`y`, of [windows, step.lookback], replaces the panel's values. Each window knows no value
        that is older than its entry in `ages`.
        """
        self.step, self.panel, self.season = step, panel, step.seasons.main
        self.series, self.origins = series[:, None], origins[:, None]
        self._ages = np.inf if ages is None else ages[:, None]
        self.y = self.history(np.arange(-step.lookback, 0)) if y is None else y
        self.theta = theta(self.y, self.season, step.horizon)
        season, recent = self.season, self.y[:, -step.window :]
        self.center = _first_known(_mean(recent[:, -season:]), self.theta.level)
        size = _first_known(_mean(recent[:, -max(season, step.horizon) :].abs()), self.center.abs())
        self.level = size + 0.1 * _mean(self.y.abs())
        changes = (recent[:, season:] - recent[:, :-season]).abs()
        count = (~self.y.isnan()).sum(1, keepdim=True)
        spread = _mean((self.y - self.center).abs())
        self.deviation = _first_known(_mean(changes), spread) + 0.1 * spread + 1e-6 * self.level
        # Half the members scale by deviation, and half by level, but never far beyond the first.
        by_level = torch.minimum(0.3 * self.level, 30 * self.deviation)
        self.scales = torch.stack([2 * self.deviation, by_level])
        usual = _first_known(_mean((self.y[:, season:] - self.y[:, :-season]).abs()), spread)
        usual = usual + 0.1 * spread + 1e-6 * self.level
        self.summary = torch.stack([self.deviation, self.level, count, usual], 2)

    def __len__(self) -> int:
        return len(self.y)

    def history(self, offsets: np.ndarray) -> Tensor:
        """Targets by their distance from the origin; NaN from the origin on."""
        is_hidden = torch.from_numpy((offsets >= 0) | (offsets < -self._ages))
        return self.targets(offsets).masked_fill_(is_hidden, torch.nan)

    def targets(self, offsets: np.ndarray) -> Tensor:
        return torch.from_numpy(self.panel.y[self.panel.index(self.series, self.origins + offsets)])

    def seasonal_naive(self) -> Tensor:
        """The newest known value at each step's place in the season, or else the newest of all."""
        seasons = self.y.unflatten(1, (-1, self.season))
        newest = _first_known(_last_known(seasons), _last_known(self.y[:, :, None]))
        return newest[:, torch.arange(self.step.horizon) % self.season]

    def window_inputs(self) -> Inputs:
        """The recent values, and the Theta forecast that the network then corrects."""
        recent, stride = self.y[:, -self.step.window :], max(1, self.step.window // 16)
        amounts = [recent - self.center, self.theta.forecast - self.center, *self._theta_amounts()]
        calendar = self.step.calendar_at(self.origins[:, 0]) / 2
        plain = [recent[:, stride // 2 :: stride].isnan(), torch.from_numpy(calendar)]
        return Inputs(self._joined(amounts, plain + self._context()), self.theta.forecast)

    def row_inputs(self, steps: np.ndarray) -> Inputs:
        """One row for each of `steps` ahead, [windows, steps] from 0: lags, calendar, columns."""
        season, ahead = self.season, torch.from_numpy(steps)
        y = (self.y[:, -self.step.row_window :] - self.center).float()
        seasons = y.unflatten(1, (-1, season))
        shapes = seasons - seasons.nanmean(2, keepdim=True)
        profile, long_profile = (s.nanmean(1).nan_to_num() for s in (shapes[:, -4:], shapes))

        def at_step(cycle: Tensor) -> Tensor:
            return cycle.gather(1, ahead % cycle.shape[1])

        base = at_step(profile)
        lags = [self.theta.forecast - self.center]
        if season > 1:
            lags += [long_profile, seasons[:, -5:].nanmedian(1)[0], seasons.nanmedian(1)[0]]
            lags += [*seasons[:, -4:].unbind(1), profile.roll(1, 1), profile.roll(-1, 1)]
        if short := self.step.seasons.short:
            cycles = y[:, -season:].unflatten(1, (-1, short))
            lags += [cycles.nanmean(1), cycles[:, -1]]
        amounts = [base, *(at_step(lag) - base for lag in lags)]
        plain = [ahead / self.step.horizon * 2 - 1, 1 / (1 + ahead)]
        for years in (1, 2) if self.step.seasons.long else ():
            changes = self._long_season_lags(steps, years)
            amounts, plain = amounts + changes, [*plain, changes[0].isnan()]
        calendar = torch.from_numpy(self.step.calendar_at(self.origins + steps))
        plain_rows = [torch.stack(plain, 2), calendar, *self._known_columns(steps)]
        of_rows = self._joined([torch.stack(amounts, 2)], plain_rows)

        rest = (seasons - (profile + long_profile)[:, None] / 2).flatten(1)
        levels = _by_age(rest)
        summary = [levels, rest[:, -season:].nanmedian(1, keepdim=True)[0], self.center / 10]
        summary += [_mean(rest[:, -4 * season :].diff().abs()), _mean(profile.abs())]
        flags = [levels[:, 3::2].isnan(), _mean((self.y[:, -self.step.window :] == 0).float())]
        shared = self._joined(summary + self._theta_amounts(), flags + self._context())
        shared = shared[:, :, None].expand(-1, -1, steps.shape[1], -1)
        return Inputs(torch.cat([of_rows, shared], 3), base + self.center)

    def _theta_amounts(self) -> list[Tensor]:
        return [self.theta.level - self.center, self.theta.drift * self.step.horizon]

    def _long_season_lags(self, steps: np.ndarray, count: int) -> list[Tensor]:
        """What stood out at this step `count` long seasons ago, and how the level moved by then."""
        season, back = self.season, count * self.step.seasons.long
        before = self.history(np.arange(-4 * season, 0) - back)
        size = _mean(before[:, -max(season, self.step.horizon) :].abs())
        growth = ((self.level + self.deviation) / (1.1 * size + self.deviation)).clamp(0.3, 3)
        usual = before.unflatten(1, (4, season)).nanmean(1).gather(1, torch.tensor(steps % season))
        around = torch.stack([self.history(steps - back + n * season) for n in range(-2, 3)])
        typical = around.nanmedian(0)[0]
        # 52 weeks ago was the same weekday, but the same date was a day earlier.
        dated = steps - back - count * self.step.steps_a_day
        earlier, same, later = (self.history(dated + n * season) for n in (-1, 0, 1))
        recent = (_mean(before[:, -season:]) - _mean(usual)).expand_as(usual)
        changes = (around[2] - typical, typical - usual, same - (earlier + later) / 2, recent)
        return [change * growth for change in changes]

    def _known_columns(self, steps: np.ndarray) -> list[Tensor]:
        """At each step, and against the same steps of the last seasons, which the lags saw."""

        def at(offsets: np.ndarray) -> Tensor:
            values = self.step.known_at(self.panel, self.series, self.origins + offsets)
            return torch.from_numpy(values)

        if not (now := at(steps)).shape[2]:
            return []
        lags = [at(steps % self.season - n * self.season) for n in range(1, 5)]
        usual = torch.stack(lags).nanmean(0)
        last_season = at(np.arange(-self.season, 0)).nanmean(1, keepdim=True).expand_as(now)
        # As a ratio too: the price of a cheap item moves little on the scale of all prices.
        zero = torch.from_numpy(self.step.known_zeros)
        ratio = 4 * (now - usual) / ((now - zero).abs() + (usual - zero).abs())
        return [_squashed(v) for v in (now, now - usual, now - at(steps - 1), last_season, ratio)]

    def _context(self) -> list[Tensor]:
        """How the window varies, what describes its series, and its columns not known ahead."""
        noise = (self.deviation / self.level).clamp(min=1e-3).log() / 2 + 1
        static = self.step.static_of(self.panel, self.series[:, 0])
        context = [noise, self.theta.smoothing * 2 - 1, _squashed(torch.from_numpy(static))]
        if self.step.with_role("past"):
            ticks = self.origins + np.arange(-min(self.step.window, 48), 0)
            past = torch.from_numpy(self.step.past_at(self.panel, self.series, ticks))
            usual = past.nanmean(1, keepdim=True)
            spread = (past - usual).abs().nanmean(1, keepdim=True)
            context += [_squashed(usual[:, 0]), _by_age((past - usual) / spread / 3).flatten(1)]
        return context

    def _joined(self, amounts: list[Tensor], plain: list[Tensor]) -> Tensor:
        """`amounts` are in the target's units, and get scaled. A gap becomes zero."""
        joined = torch.cat([part.float() for part in amounts], -1)
        scales = self.scales.float().view(SCALINGS, -1, *[1] * (joined.dim() - 1))
        rest = torch.cat([part.float() for part in plain], -1).expand(
            SCALINGS, *[-1] * joined.dim()
        )
        return torch.cat([_squashed(joined / scales), rest], -1).nan_to_num_(0, 0, 0)


def pieces(step: SeriesStep, count: int) -> list[slice]:
    """So many windows at a time that their inputs stay in the cache."""
    size = max(1, PIECE_VALUES // (step.lookback + 40 * step.horizon))
    return [slice(start, start + size) for start in range(0, count, size)]


def _mean(values: Tensor) -> Tensor:
    return values.nanmean(1, keepdim=True)


def _first_known(values: Tensor, fallback: Tensor) -> Tensor:
    return torch.where(values.isnan(), fallback, values)


def _last_known(values: Tensor) -> Tensor:
    """Along the second of three dimensions."""
    places = ~values.isnan() * torch.arange(values.shape[1])[:, None]
    return values.gather(1, places.amax(1, keepdim=True))[:, 0]


def _by_age(values: Tensor) -> Tensor:
    length = values.shape[1]
    ends = [length - age for age in AGES if age < length] + [0]
    return torch.cat([_mean(values[:, start:stop]) for stop, start in pairwise(ends)], 1)


def _squashed(values: Tensor) -> Tensor:
    """Nearly unchanged within ±2, so that one wild value cannot drown the others."""
    return values * (values.square() / 36 + 1).rsqrt_()
