"""Windows of history, and what the window and row networks make of them."""

from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tabfit.forecasting.gaps import by_season, filled, nanmean, nanmedian, quietly
from tabfit.forecasting.theta import theta
from tabfit.series.panel import Panel
from tabfit.steps.series import SeriesStep

# Earlier values are averaged between these ages, so recent ones keep their detail.
AGES = (0, 1, 2, 3, 4, 6, 9, 12, 18, 24, 36, 48, 72, 96, 168, 336, 504, 672)
SCALINGS = 2
PIECE_VALUES = 1_000_000


class Inputs(NamedTuple):
    """For each of the SCALINGS, a network's output is `(y - base) / scale`."""

    x: np.ndarray
    """[scalings, windows, features] or, for rows, [scalings, windows, steps, features]."""
    base: np.ndarray
    """[windows, steps]."""


class Windows:
    """The values of each of `series` before its origin, which is the first tick to forecast.

    Each window is centred and scaled by itself, so that series of any size share one network.
    """

    @quietly
    def __init__(
        self,
        step: SeriesStep,
        panel: Panel,
        series: np.ndarray,
        origins: np.ndarray,
        y: np.ndarray | None = None,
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
        self.center = filled(nanmean(recent[:, -season:]), self.theta.level)
        size = filled(nanmean(abs(recent[:, -max(season, step.horizon) :])), abs(self.center))
        self.level = size + 0.1 * nanmean(abs(self.y))
        changes = abs(self.y[:, season:] - self.y[:, :-season])
        count = (~np.isnan(self.y)).sum(1, keepdims=True)
        spread = nanmean(abs(self.y - self.center))
        self.deviation, usual = (
            filled(nanmean(part), spread) + 0.1 * spread + 1e-6 * self.level
            for part in (changes[:, season - step.window :], changes)
        )
        # Half the members scale by deviation, and half by level, but never far beyond the first.
        by_level = np.minimum(0.3 * self.level, 30 * self.deviation)
        self.scales = np.stack([2 * self.deviation, by_level])
        self.summary = np.stack([self.deviation, self.level, count, usual], 2)

    def __len__(self) -> int:
        return len(self.y)

    def history(self, offsets: np.ndarray) -> np.ndarray:
        """Targets by their distance from the origin; NaN from the origin on."""
        y = self.targets(offsets)
        np.copyto(y, np.nan, where=(offsets >= 0) | (offsets < -self._ages))
        return y

    def targets(self, offsets: np.ndarray) -> np.ndarray:
        return self.panel.y[self.panel.index(self.series, self.origins + offsets)]

    def seasonal_naive(self) -> np.ndarray:
        """The newest known value at each step's place in the season, or else the newest of all."""
        newest = filled(*(_last_known(by_season(self.y, length)) for length in (self.season, 1)))
        return newest[:, np.arange(self.step.horizon) % self.season]

    @quietly
    def window_inputs(self) -> Inputs:
        """The recent values, and the Theta forecast that the network then corrects."""
        recent, stride = self.y[:, -self.step.window :], max(1, self.step.window // 16)
        amounts = [recent - self.center, self.theta.forecast - self.center, *self._theta_amounts()]
        calendar = self.step.calendar_at(self.origins[:, 0]) / 2
        plain = [np.isnan(recent[:, stride // 2 :: stride]), calendar, *self._context]
        return Inputs(self._joined(amounts, plain), self.theta.forecast)

    @quietly
    def row_inputs(self, steps: np.ndarray) -> Inputs:
        """One row for each of `steps` ahead, [windows, steps] from 0: lags, calendar, columns."""
        season = self.season
        y = (self.y[:, -self.step.row_window :] - self.center).astype(np.float32)
        seasons = by_season(y, season)
        shapes = seasons - nanmean(seasons, 2)
        profile, long_profile = (filled(nanmean(s)[:, 0]) for s in (shapes[:, -4:], shapes))

        @cache
        def places(length: int) -> np.ndarray:
            return steps % length + length * np.arange(len(steps))[:, None]

        def at_step(cycle: np.ndarray) -> np.ndarray:
            return cycle.take(places(cycle.shape[1]))

        base = at_step(profile)
        lags = [self.theta.forecast - self.center]
        if season > 1:
            lags += [long_profile, nanmedian(seasons[:, -5:]), nanmedian(seasons)]
            lags += [*seasons[:, -4:].swapaxes(0, 1), *(np.roll(profile, n, 1) for n in (1, -1))]
        if short := self.step.seasons.short:
            cycles = by_season(y[:, -season:], short)
            lags += [nanmean(cycles)[:, 0], cycles[:, -1]]
        amounts = [base, *(at_step(lag) - base for lag in lags)]
        plain = [steps / self.step.horizon * 2 - 1, 1 / (1 + steps)]
        for years in (1, 2) if self.step.seasons.long else ():
            changes = self._long_season_lags(steps, years)
            amounts, plain = amounts + changes, [*plain, np.isnan(changes[0])]
        calendar = self.step.calendar_at(self.origins + steps)
        plain_rows = [np.stack(plain, 2, dtype=np.float32), calendar, *self._known_columns(steps)]
        of_rows = self._joined([np.stack(amounts, 2, dtype=np.float32)], plain_rows)

        rest = (seasons - (profile + long_profile)[:, None] / 2).reshape(y.shape)
        levels = _by_age(rest)
        summary = [levels, nanmedian(rest[:, -season:])[:, None], self.center / 10]
        summary += [nanmean(abs(np.diff(rest[:, -4 * season :]))), nanmean(abs(profile))]
        zeros = (self.y[:, -self.step.window :] == 0).mean(1, keepdims=True)
        flags = [np.isnan(levels[:, 3::2]), zeros, *self._context]
        shared = self._joined(summary + self._theta_amounts(), flags)[:, :, None]
        shared = np.broadcast_to(shared, (*of_rows.shape[:3], shared.shape[3]))
        return Inputs(np.concatenate([of_rows, shared], 3), base + self.center)

    def _theta_amounts(self) -> list[np.ndarray]:
        return [self.theta.level - self.center, self.theta.drift * self.step.horizon]

    def _long_season_lags(self, steps: np.ndarray, count: int) -> list[np.ndarray]:
        """What stood out at this step `count` long seasons ago, and how the level moved by then."""
        season, back = self.season, count * self.step.seasons.long
        before = self.history(np.arange(-4 * season, 0) - back)
        size = nanmean(abs(before[:, -max(season, self.step.horizon) :]))
        growth = ((self.level + self.deviation) / (1.1 * size + self.deviation)).clip(0.3, 3)
        usual = np.take_along_axis(nanmean(by_season(before, season))[:, 0], steps % season, 1)
        around = np.stack([self.history(steps - back + n * season) for n in range(-2, 3)])
        typical = nanmedian(around, 0)
        # 52 weeks ago was the same weekday, but the same date was a day earlier.
        dated = steps - back - count * self.step.steps_a_day
        earlier, same, later = (self.history(dated + n * season) for n in (-1, 0, 1))
        recent = np.broadcast_to(nanmean(before[:, -season:]) - nanmean(usual), usual.shape)
        changes = (around[2] - typical, typical - usual, same - (earlier + later) / 2, recent)
        return [change * growth for change in changes]

    def _known_columns(self, steps: np.ndarray) -> list[np.ndarray]:
        """At each step, and against the same steps of the last seasons, which the lags saw."""

        def at(offsets: np.ndarray) -> np.ndarray:
            return self.step.known_at(self.panel, self.series, self.origins + offsets)

        if not (now := at(steps)).shape[2]:
            return []
        lags = [at(steps % self.season - n * self.season) for n in range(1, 5)]
        usual = nanmean(np.stack(lags), 0)[0]
        last_season = np.broadcast_to(nanmean(at(np.arange(-self.season, 0))), now.shape)
        # As a ratio too: the price of a cheap item moves little on the scale of all prices.
        zero = self.step.known_zeros
        ratio = 4 * (now - usual) / (abs(now - zero) + abs(usual - zero))
        return [_squashed(v) for v in (now, now - usual, now - at(steps - 1), last_season, ratio)]

    @cached_property
    def _context(self) -> list[np.ndarray]:
        """How the window varies, what describes its series, and its columns not known ahead."""
        noise = np.log(np.maximum(self.deviation / self.level, 1e-3)) / 2 + 1
        static = self.step.static_of(self.panel, self.series[:, 0])
        context = [noise, self.theta.smoothing * 2 - 1, _squashed(static)]
        if self.step.with_role("past"):
            ticks = self.origins + np.arange(-min(self.step.window, 48), 0)
            past = self.step.past_at(self.panel, self.series, ticks)
            usual = nanmean(past)
            changes = _by_age((past - usual) / nanmean(abs(past - usual)) / 3)
            context += [_squashed(usual[:, 0]), changes.reshape(len(self), -1)]
        return context

    def _joined(self, amounts: list[np.ndarray], plain: list[np.ndarray]) -> np.ndarray:
        """`amounts` are in the target's units, and get scaled. A gap becomes zero."""
        joined, rest = (np.concatenate(parts, -1, dtype=np.float32) for parts in (amounts, plain))
        scales = self.scales.astype(np.float32).reshape(SCALINGS, -1, *[1] * (joined.ndim - 1))
        scaled = _squashed(joined / scales)
        for part in (scaled, rest):
            np.putmask(part, ~np.isfinite(part), 0)
        return np.concatenate([scaled, np.broadcast_to(rest, (SCALINGS, *rest.shape))], -1)


def pieces(step: SeriesStep, count: int) -> list[slice]:
    """So many windows at a time that their inputs stay in the cache."""
    size = max(1, PIECE_VALUES // (step.lookback + 40 * step.horizon))
    return [slice(start, start + size) for start in range(0, count, size)]


def _last_known(values: np.ndarray) -> np.ndarray:
    """Along the second of three dimensions."""
    ages = np.isnan(values[:, ::-1]).argmin(1, keepdims=True)
    return np.take_along_axis(values, -1 - ages, 1)[:, 0]


def _by_age(values: np.ndarray) -> np.ndarray:
    length = values.shape[1]
    ends = [length - age for age in AGES if age < length] + [0]
    return np.concatenate([nanmean(values[:, start:stop]) for stop, start in pairwise(ends)], 1)


def _squashed(values: np.ndarray) -> np.ndarray:
    """Nearly unchanged within ±2, so that one wild value cannot drown the others."""
    return values / np.sqrt(np.square(values) / 36 + 1)
