"""The linear network."""

import numpy as np

from tabfit.features.pipeline import Features
from tabfit.layers.functional import Array, linear
from tabfit.networks import Architecture, BatchedEnsemble, Encoded, FirstLayer, ParamGroup, Weights
from tabfit.objectives import Objective
from tabfit.reading.text import unused_name


class LinearArchitecture(Architecture):
    def build(self, features: Features) -> "Linear":
        return Linear(self, features)


class Linear(BatchedEnsemble):
    is_additive = True

    def __init__(self, architecture: Architecture, features: Features) -> None:
        super().__init__(architecture, features)
        self.add_parameter("weight", (self.encoder.width, 1), ParamGroup(decays=True))
        self.add_parameter("bias", (1, 1), ParamGroup())

    def forward(self, weights: Weights, encoded: Encoded, masks: Array | None = None) -> Array:
        return linear(encoded[0], weights["weight"], weights["bias"]).squeeze(2)

    def first_layer(self, x: np.ndarray) -> FirstLayer:
        inputs, weights = self.encode_for_members(x)[0][0].T, self.weights
        return FirstLayer(inputs, weights["weight"][0], weights["bias"][0], self.encoder.sources)

    def from_first_layer(self, sums: np.ndarray) -> np.ndarray:
        return sums[0].copy()

    def coefficients(self, objective: Objective, member: int = 0) -> tuple[dict[str, float], float]:
        """One-hot columns count as 0 and 1."""
        encoder, scales = self.encoder, [column.scale for column in self.features.inputs]
        encoded, unit = len(encoder.encoded_columns), objective.scale
        center = np.array([s.center for s in scales] + encoder.share.tolist() + [0] * encoded)
        spread = np.array(
            [s.spread for s in scales] + (1 / encoder.gain).tolist() + [unit] * encoded
        )
        slopes = np.array(self.weights["weight"][member, :, 0].tolist()) * unit / spread
        intercept = self.weights["bias"][member].item() * unit + objective.center + objective.shift
        named: dict[str, float] = {}
        for name, slope in zip(encoder.names, slopes.tolist(), strict=True):
            named[unused_name(name, named)] = slope
        return named, intercept - slopes @ center
