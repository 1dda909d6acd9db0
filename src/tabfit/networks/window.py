"""A residual MLP with several outputs, on inputs that are scaled already."""

from itertools import pairwise

import torch
from torch import Tensor

from tabfit.features.pipeline import Features
from tabfit.networks import Architecture, BatchedEnsemble, Encoded, ParamGroup, Weights

# With Muon, the weights that Adam updates take a lower rate.
ADAM_FACTOR = 0.3


class WindowArchitecture(Architecture):
    sizes: list[int]
    """The inputs, each hidden layer, and the outputs."""

    def build(self, features: Features | None = None) -> "WindowMlp":
        return WindowMlp(self, Features(steps=[]))


class WindowMlp(BatchedEnsemble):
    architecture: WindowArchitecture

    def __init__(self, architecture: WindowArchitecture, features: Features) -> None:
        super().__init__(architecture, features)
        self.depth = len(architecture.sizes) - 2
        for layer, shape in enumerate(pairwise(architecture.sizes)):
            is_hidden = layer < self.depth
            group = ParamGroup(1 if is_hidden else ADAM_FACTOR, decays=True, is_matrix=is_hidden)
            self.add_parameter(f"weight_{layer}", shape, group)
            self.add_parameter(f"bias_{layer}", (1, shape[1]), ParamGroup(ADAM_FACTOR))

    def effective_weights(self, weights: Weights, dtype: torch.dtype = torch.float32) -> Weights:
        return {name: weight.to(dtype) for name, weight in weights.items()}

    def forward(self, weights: Weights, encoded: Encoded, masks: Tensor | None = None) -> Tensor:
        """[members, rows, inputs] → [members, rows × outputs]."""

        def linear(layer: int, x: Tensor) -> Tensor:
            return torch.baddbmm(weights[f"bias_{layer}"], x, weights[f"weight_{layer}"])

        hidden = encoded[0]
        for layer in range(self.depth):
            output = linear(layer, hidden).relu_()
            hidden = output + hidden if layer and output.shape == hidden.shape else output
        return linear(self.depth, hidden).float().flatten(1)

    @property
    def row_cost(self) -> int:
        return sum(self.architecture.sizes)
