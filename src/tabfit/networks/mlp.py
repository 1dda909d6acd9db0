"""The MLP."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from tabfit.features.features import Features
from tabfit.networks.stack import Stack, Weights, draw
from tabfit.settings.schema import MlpSettings


class Mlp(Stack):
    def __init__(self, features: Features, settings: MlpSettings, members: int) -> None:
        super().__init__(features, members)
        self.settings = settings
        self.activation = getattr(functional, settings.activation)
        self.sizes = [self.expansion.width, *settings.layers, 1]
        for layer, (inputs, outputs) in enumerate(pairwise(self.sizes)):
            self.add(f"weight_{layer}", inputs, outputs)
            self.add(f"bias_{layer}", 1, outputs)

    def initialise(self, generators: Sequence[torch.Generator], sample: Tensor) -> None:
        for layer, inputs in enumerate(self.sizes[:-1]):
            draw(self.weights[f"weight_{layer}"], self.settings.init, inputs, generators)
            draw(self.weights[f"bias_{layer}"], self.settings.bias_init, inputs, generators)

    def compute(self, weights: Weights, encoded: Tensor, masks: Tensor | None = None) -> Tensor:
        hidden = encoded
        for layer in range(len(self.sizes) - 1):
            if layer:
                hidden = self.activation(hidden)
            hidden = torch.baddbmm(weights[f"bias_{layer}"], hidden, weights[f"weight_{layer}"])
        return hidden.squeeze(2)

    @property
    def row_cost(self) -> int:
        return sum(self.sizes)
