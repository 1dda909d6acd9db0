"""A weighted mean of networks, with its objective, its extrapolation and its intervals."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import SerializeAsAny

from tabfit.arrays import in_pieces, may_hold, stack
from tabfit.features.pipeline import Features
from tabfit.networks import Architecture, BatchedEnsemble
from tabfit.objectives import Objective
from tabfit.predictor.extrapolation import Beyond, Extrapolation
from tabfit.predictor.intervals import (
    CountIntervals,
    Forward,
    GapErrors,
    Intervals,
    normal_multiple,
    with_prediction_input,
)
from tabfit.records import FrozenRecord

# The name, among a blend's networks, of the one that predicts the size of its errors.
ERROR_NETWORK = "spread"
# So many rows are worked on at a time, so that their temporary arrays stay in the cache.
PIECE_ROWS = 16_384


class Part(FrozenRecord):
    architecture: SerializeAsAny[Architecture]
    weight: float = 1
    reach: float | None = None
    """By how many times their range its output may leave the training targets; None for any."""

    def bounded(self, raw: np.ndarray, objective: Objective) -> np.ndarray:
        if self.reach is None:
            return raw
        low, high = objective.raw_range
        margin = self.reach * (high - low)
        return np.minimum(np.maximum(raw, low - margin), high + margin)


class BlendSpec(FrozenRecord):
    objective: SerializeAsAny[Objective]
    parts: dict[str, Part]
    """The first is the model that was asked for."""
    masked: dict[int, float] = {}
    """Columns of the matrix that it never looks at, and the value that stands in for each."""
    extrapolation: Extrapolation | None = None
    gap_errors: GapErrors = GapErrors()
    intervals: Intervals | CountIntervals | None = None


@dataclass(frozen=True)
class Blend:
    spec: BlendSpec
    features: Features
    networks: Mapping[str, BatchedEnsemble]

    @classmethod
    def untrained(cls, spec: BlendSpec, features: Features) -> Self:
        networks = {name: part.architecture.build(features) for name, part in spec.parts.items()}
        if spec.intervals and (architecture := spec.intervals.architecture):
            networks[ERROR_NETWORK] = architecture.build(with_prediction_input(features))
        return cls(spec, features, networks)

    def replace(self, networks: Mapping[str, BatchedEnsemble] = {}, **changes: Any) -> Self:
        """With further networks, and other values in its spec."""
        return type(self)(
            self.spec.replace(**changes), self.features, {**self.networks, **networks}
        )

    def raw(self, x: np.ndarray) -> np.ndarray:
        """Predictions before the inverse link."""
        return self._forward(x).raw

    def outputs(
        self, x: np.ndarray, level: float | None, gaps: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """[1, rows] of predictions or, given a level, [3, rows] with the bounds."""

        def of_piece(x: np.ndarray, *lacks: np.ndarray) -> tuple[np.ndarray]:
            return (self._outputs(x, level, dict(zip(gaps, lacks, strict=True))),)

        return in_pieces(of_piece, [x, *gaps.values()], PIECE_ROWS)[0]

    def _outputs(
        self, x: np.ndarray, level: float | None, gaps: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        found, intervals = self._forward(x), self.spec.intervals
        predictions = found.objective.predict(found.raw) * found.exposure
        if not (level and intervals):
            return predictions[None]
        variance = found.beyond.variance + self.spec.gap_errors.variance(gaps)
        added, network = normal_multiple(level) * variance**0.5, self.networks.get(ERROR_NETWORK)
        return stack([predictions, *intervals.bounds(found, network, level, added)])

    def masked(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(self._stand_ins), x, self._stand_ins) if self.spec.masked else x

    def network_inputs(self, x: np.ndarray) -> np.ndarray:
        """Of rows that are `masked` already."""
        ends = self.spec.extrapolation
        return ends.inside(x) if ends and ends.holds_inputs else x

    def mixed(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """The weighted mean of the networks' raw outputs."""
        mean: Any = sum(
            part.weight * part.bounded(outputs[name], self.spec.objective)
            for name, part in self.spec.parts.items()
        )
        return mean.astype(np.float64)

    def _forward(self, x: np.ndarray) -> Forward:
        spec, column, beyond = self.spec, self.features.exposure_column, Beyond()
        exposure = 1.0 if column is None else x[:, column].astype(np.float64)
        x = self.masked(x)
        if (ends := spec.extrapolation) and may_hold(are_outside := ends.are_outside(x)):
            inputs = self.network_inputs(x)
            beyond = ends.beyond(x, raw := self._mean(inputs), are_outside)
        else:
            inputs, raw = x, self._mean(x)
        return Forward(spec.objective, self.features, inputs, raw + beyond.change, exposure, beyond)

    def _mean(self, x: np.ndarray) -> np.ndarray:
        return self.mixed({name: self.networks[name].predict(x) for name in self.spec.parts})

    @cached_property
    def _stand_ins(self) -> np.ndarray:
        """For each column of the matrix; NaN if it is not masked."""
        columns = range(len(self.features.origins))
        return np.array([self.spec.masked.get(at, np.nan) for at in columns], dtype=np.float32)
