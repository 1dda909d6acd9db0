"""Many series on one calendar, laid end to end so that any window is one look-up."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tabfit.errors import TabfitError

# Gaps take memory too, so a table may have only this many steps for each of its rows.
MAX_STEPS_A_ROW, ALWAYS_FINE_STEPS = 20, 20_000_000


class Observations(NamedTuple):
    """Rows in long form. NaN is not known."""

    series: np.ndarray
    ticks: np.ndarray
    y: np.ndarray
    covariates: np.ndarray
    """[rows, columns]."""

    def take(self, index: np.ndarray) -> "Observations":
        return Observations(*(part[index] for part in self))


@dataclass(frozen=True)
class Panel:
    """Series `s` fills `y[offsets[s]:offsets[s + 1]]`, from tick `first[s]` on. Gaps are NaN.

    `y` and `covariates` end in one further row of NaN, which stands for any tick outside.
    """

    first: np.ndarray
    offsets: np.ndarray
    y: np.ndarray
    covariates: np.ndarray
    static: np.ndarray
    """[series, columns]."""

    @classmethod
    def of(cls, static: np.ndarray, *parts: Observations) -> Self:
        """Targets at one tick are averaged. What a later part knows replaces an earlier one's."""
        count, rows = len(static), sum(len(part.y) for part in parts)
        first, last = np.full(count, 1 << 60), np.full(count, -(1 << 60))
        for part in parts:
            np.minimum.at(first, part.series, part.ticks)
            np.maximum.at(last, part.series, part.ticks)
        offsets = np.r_[0, np.maximum(last - first + 1, 0).cumsum()]
        if offsets[-1] > max(ALWAYS_FINE_STEPS, MAX_STEPS_A_ROW * rows):
            raise TabfitError(
                f"{rows:,} rows are spread over {offsets[-1]:,} steps. Look for a mistyped date, "
                "or total the rows by a longer step."
            )
        y = np.full(offsets[-1] + 1, np.nan)
        covariates = np.full((len(y), parts[0].covariates.shape[1]), np.nan, dtype=np.float32)
        for part in parts:
            at = (offsets[:-1] - first)[part.series] + part.ticks
            known = ~np.isnan(part.y)
            counts = np.bincount(at[known], minlength=len(y))
            np.divide(np.bincount(at[known], part.y[known], len(y)), counts, y, where=counts > 0)
            for column, values in zip(covariates.T, part.covariates.T, strict=True):
                known = ~np.isnan(values)
                column[at[known]] = values[known]
        return cls(first, offsets, y, covariates, static)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.first)

    def index(self, series: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """Of `y` and `covariates`; the two arguments broadcast."""
        start = self.offsets[series]
        at = ticks + (start - self.first[series])
        return np.where((at >= start) & (at < self.offsets[series + 1]), at, -1)

    def locate(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reverse of `index`: series and ticks."""
        series = np.searchsorted(self.offsets, index, side="right") - 1
        return series, index - self.offsets[series] + self.first[series]

    def observations(self, series: np.ndarray, start: np.ndarray, stop: np.ndarray) -> Observations:
        """The ticks from `start` to before `stop` of each of `series`, numbered from 0."""
        start = np.maximum(start, self.first[series])
        counts = np.maximum(np.minimum(stop, self.first[series] + self.lengths[series]) - start, 0)
        numbers = np.arange(len(series)).repeat(counts)
        ticks = np.arange(counts.sum()) + (start - (counts.cumsum() - counts))[numbers]
        at = (self.offsets[:-1] - self.first)[series][numbers] + ticks
        return Observations(numbers, ticks, self.y[at], self.covariates[at])

    def ends(self, series: np.ndarray, before: np.ndarray | int = 1 << 60) -> np.ndarray:
        """The tick after each series' last known target before `before`; `first` if it has none."""
        start, first = self.offsets[series], self.first[series]
        stop = start + np.clip(before - first, 0, self.lengths[series])
        last = self._known[np.searchsorted(self._known, stop) - 1]
        return first + np.maximum(last + 1 - start, 0)

    def naive_errors(self, season: int, before: int) -> np.ndarray:
        """Each series' mean absolute change over a season: the denominator of MASE.

        Hyndman and Koehler (2006). NaN for a series that is too short, or never changes.
        """
        series = np.arange(len(self), dtype=np.int32).repeat(self.lengths)[season:]
        changes = np.abs(self.y[season:-1] - self.y[: -1 - season])
        age = np.arange(season, season + len(series)) - self.offsets[series]
        known = ~np.isnan(changes) & (age >= season) & (age < (before - self.first)[series])
        totals = np.bincount(series[known], changes[known], len(self))
        counts = np.bincount(series[known], minlength=len(self))
        return np.where(totals > 0, totals / np.maximum(counts, 1), np.nan)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def _known(self) -> np.ndarray:
        return np.r_[-1, np.flatnonzero(~np.isnan(self.y))]
