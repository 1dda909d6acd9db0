"""A weighted mean of networks, with its objective, its extrapolation and its intervals."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import SerializeAsAny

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


class Part(FrozenRecord):
    architecture: SerializeAsAny[Architecture]
    weight: float = 1
    reach: float | None = None
    """By how many times their range its output may leave the training targets; None for any."""

    def bounded(self, raw: np.ndarray, objective: Objective) -> np.ndarray:
        if self.reach is None:
            return raw
        low, high = objective.raw_range
        return raw.clip(low - self.reach * (high - low), high + self.reach * (high - low))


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
        found, intervals = self._forward(x), self.spec.intervals
        predictions = (found.objective.predict(found.raw) * found.exposure)[None]
        if not (level and intervals):
            return predictions
        variance = found.beyond.variance + self.spec.gap_errors.variance(gaps)
        added, network = normal_multiple(level) * variance**0.5, self.networks.get(ERROR_NETWORK)
        return np.concatenate([predictions, intervals.bounds(found, network, level, added)])

    def _forward(self, x: np.ndarray) -> Forward:
        spec, column = self.spec, self.features.exposure_column
        exposure = 1.0 if column is None else x[:, column].astype(np.float64)
        if spec.masked:
            x = x.copy()
            x[:, list(spec.masked)] = list(spec.masked.values())
        inside = spec.extrapolation.inside(x) if spec.extrapolation else x
        inputs = inside if spec.extrapolation and spec.extrapolation.holds_inputs else x
        raw: Any = sum(
            part.weight * part.bounded(self.networks[name].predict(inputs), spec.objective)
            for name, part in spec.parts.items()
        )
        beyond = Beyond(*np.zeros((3, 1)))
        if spec.extrapolation and inside is not x:
            beyond = spec.extrapolation.beyond(x - inside, raw)
        return Forward(spec.objective, self.features, inputs, raw + beyond.change, exposure, beyond)
