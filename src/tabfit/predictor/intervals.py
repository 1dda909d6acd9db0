"""Prediction intervals: conformal multiples of the error that is expected of each row."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from statistics import NormalDist
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import SerializeAsAny

from tabfit.arrays import RowIndex, stack, take, where_rows
from tabfit.features.pipeline import Features, Input
from tabfit.features.scaling import Scale
from tabfit.networks import Architecture, BatchedEnsemble
from tabfit.objectives import Objective
from tabfit.predictor.extrapolation import Beyond, ByRow
from tabfit.records import FrozenRecord

LEVELS = np.append(np.arange(0, 200) / 200, [0.998, 0.999, 1])
# The logarithm of an expected error stays within this of the average one's.
LOG_LIMIT = 8
# What a predicted rate is taken to be off by, as a share of itself.
RATE_ERROR = 0.1

Bounds = tuple[np.ndarray, np.ndarray]


class Forward(NamedTuple):
    """What a blend has found for some rows, which their bounds are built on."""

    objective: Objective
    features: Features
    inputs: np.ndarray
    """As the networks saw them."""
    raw: np.ndarray
    exposure: ByRow
    beyond: Beyond


class Intervals(FrozenRecord):
    """All on the scale of the raw outputs."""

    below: list[float] = []
    above: list[float] = []
    """The bounds at each of LEVELS, as multiples of the expected error."""
    architecture: SerializeAsAny[Architecture] | None = None
    """Of the network that predicts the logarithm of the expected error, if that varies."""
    center: float = 0
    spread: float = 1
    """Of the predictions, which are that network's first input."""
    ignores_trend: bool = False
    trust: float = 1
    """The power to which its expected errors are taken."""

    def network_inputs(self, features: Features, x: np.ndarray, raw: np.ndarray) -> np.ndarray:
        first = ((raw - self.center) / self.spread).astype(np.float32)
        blocks, start = [first[None]], 0
        # A calm last month says little about the next.
        for trend in features.trends if self.ignores_trend else ():
            blocks, start = [*blocks, x.T[start:trend], np.zeros_like(blocks[0])], trend + 1
        return np.concatenate([*blocks, x.T[start:]], dtype=np.float32).T

    def bounds(
        self, found: Forward, network: BatchedEnsemble | None, level: float, added: ByRow
    ) -> Bounds:
        """`added` is the half-width of further, independent errors in the raw output."""
        objective, raw, at_edge = found.objective, found.raw, found.raw - found.beyond.change
        at, sizes = level_index(level), np.float64(1) + found.beyond.distance
        if network:
            logs = network.predict(self.network_inputs(found.features, found.inputs, at_edge))
            sizes = sizes * np.exp(self.trust * np.minimum(np.maximum(logs, -LOG_LIMIT), LOG_LIMIT))
        below, above = (_hypot(table[at] * sizes, added) for table in (self.below, self.above))
        # A line that is continued below zero makes nothing certain, so the interval stays open.
        raised = np.maximum(raw, np.minimum(at_edge, objective.raw_floor))
        lower, upper = objective.inverse_link(stack([raw - below, raised + above])) * found.exposure
        return lower, upper


class CountIntervals(FrozenRecord):
    """Quantiles of the Pearson residuals, for each bin of the predicted mean."""

    architecture: ClassVar[None] = None

    power: float
    edges: list[float]
    below: list[list[float]]
    above: list[list[float]]
    """[bins, LEVELS]."""
    is_whole: bool
    largest: float
    """Of the validation rows' means."""

    def bounds(
        self, found: Forward, network: BatchedEnsemble | None, level: float, added: ByRow
    ) -> Bounds:
        bounds, center = [], found.objective.predict(found.raw) * found.exposure
        # Beyond those, chance matters ever less beside the error of the rate itself.
        unknown = RATE_ERROR * (1 - self.largest / np.maximum(center, self.largest))
        added = _hypot(added, normal_multiple(level) * unknown)
        for table, sign in ((self.below, -1), (self.above, 1)):
            mean = found.objective.predict(found.raw + sign * added) * found.exposure
            by_bin = [quantiles[level_index(level)] for quantiles in table]
            multiples = take(by_bin, np.searchsorted(self.edges, mean)) * (
                1 + found.beyond.distance
            )
            bounds.append(np.maximum(mean + multiples * mean ** (self.power / 2), 0))
        lower, upper = bounds
        if self.is_whole:  # Rounded inwards, they hold the same counts.
            lower, upper = np.ceil(lower - 1e-6), np.floor(upper + 1e-6)
        return np.minimum(lower, center) + 0.0, np.maximum(upper, center) + 0.0


class GapErrors(FrozenRecord):
    """The errors that blanks and unseen levels add to the raw output."""

    origins: list[str] = []
    covariance: list[list[float]] = []

    def variance(self, gaps: Mapping[str, np.ndarray]) -> ByRow:
        """For each row. `gaps` says, by origin, which rows lack it."""
        if not (used := [at for at, origin in enumerate(self.origins) if origin in gaps]):
            return 0.0
        lacks = stack([gaps[self.origins[at]] for at in used])
        covariance = self._matrix[used][:, used]

        def of_rows(rows: RowIndex) -> np.ndarray:
            return np.maximum((lacks[:, rows] * (covariance @ lacks[:, rows])).sum(axis=0), 0)

        return where_rows(np.logical_or.reduce(lacks), of_rows)

    @cached_property
    def _matrix(self) -> np.ndarray:
        return np.array(self.covariance)


def _hypot(first: ByRow, second: ByRow) -> np.ndarray:
    """As `np.hypot`, which is ten times slower."""
    return np.sqrt(first * first + second * second)


@lru_cache
def level_index(level: float) -> int:
    return int(np.searchsorted(LEVELS, level - 1e-9))


@lru_cache
def normal_multiple(level: float) -> float:
    """How many standard deviations to each side hold this share of a normal distribution."""
    return NormalDist().inv_cdf((1 + level) / 2)


def with_prediction_input(features: Features) -> Features:
    """The features of the network that predicts the size of errors."""
    scale = Scale(median=0, reach=0)
    first = Input(name="prediction", origin="", source=0, kind="number", scale=scale)
    # The errors are per exposure already, and its column is masked to zero.
    rest = [i.replace(kind="signal") if i.kind == "exposure" else i for i in features.inputs]
    return features.replace(inputs=[first, *rest])
