"""The linear network."""

import numpy as np
import torch
from torch import Tensor

from tabfit.features.features import Features
from tabfit.features.scaling import Target
from tabfit.networks.stack import Encoded, Generators, Rule, Stack, Weights, draw
from tabfit.reading.text import unused_name
from tabfit.settings.schema import LinearSettings


class Linear(Stack):
    def __init__(self, features: Features, settings: LinearSettings, members: int) -> None:
        super().__init__(features, members)
        self.features, self.settings = features, settings
        self.add("weight", (self.expansion.width, 1), Rule(decays=True))
        self.add("bias", (1, 1), Rule())

    def initialise(self, generators: Generators, sample: Tensor) -> None:
        draw(self.weights["weight"], self.settings.init, self.expansion.width, generators)
        draw(self.weights["bias"], self.settings.bias_init, self.expansion.width, generators)

    def compute(self, combined: Weights, encoded: Encoded, masks: Tensor | None = None) -> Tensor:
        return torch.baddbmm(combined["bias"], encoded[0], combined["weight"]).squeeze(2)

    def coefficients(self, target: Target, member: int = 0) -> tuple[dict[str, float], float]:
        """Slopes and intercept in the data's own units, with one-hot columns as 0 and 1."""
        front, scales = self.expansion, [own.scale for own in self.features.inputs]
        large = len(front.large)
        center = np.array([s.center for s in scales] + front.share.tolist() + [0] * large)
        spread = np.array(
            [s.spread for s in scales] + (1 / front.gain).tolist() + [target.spread] * large
        )
        slopes = np.array(self.weights["weight"][member, :, 0].tolist()) * target.spread / spread
        intercept = self.weights["bias"][member].item() * target.spread + target.center
        named: dict[str, float] = {}
        for name, slope in zip(front.names, slopes.tolist(), strict=True):
            named[unused_name(name, named)] = slope
        return named, intercept - slopes @ center
