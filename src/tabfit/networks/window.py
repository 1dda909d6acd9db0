"""A residual MLP with several outputs, on inputs that are scaled already."""

from itertools import pairwise

from tabfit.features.pipeline import Features
from tabfit.layers.functional import Array, cast, linear, relu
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

    def forward(self, weights: Weights, encoded: Encoded, masks: Array | None = None) -> Array:
        """[members, rows, inputs] → [members, rows × outputs]."""

        def dense(layer: int, x: Array) -> Array:
            return linear(x, weights[f"weight_{layer}"], weights[f"bias_{layer}"])

        hidden = encoded[0]
        for layer in range(self.depth):
            output = relu(dense(layer, hidden))
            hidden = output + hidden if layer and output.shape == hidden.shape else output
        return cast(dense(self.depth, hidden), None).reshape(self.members, -1)

    @property
    def row_cost(self) -> int:
        return sum(self.architecture.sizes)
