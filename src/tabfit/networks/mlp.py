"""The MLP: plain layers, with or without learned curves in front of them."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from tabfit.features.features import Features
from tabfit.networks.embedding import Embedding, look_up
from tabfit.networks.stack import Encoded, Generators, Rule, Stack, Weights, draw
from tabfit.settings.schema import MlpSettings

ACTIVATIONS = {
    "relu": torch.relu_,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


class Mlp(Stack):
    def __init__(
        self, features: Features, settings: MlpSettings, members: int, added: int = 0
    ) -> None:
        """`added` counts the first layer's inputs beyond the features."""
        super().__init__(features, members)
        self.settings, self.activation = settings, ACTIVATIONS[settings.activation]
        self.sizes = [self.expansion.width + added, *settings.layers, 1]
        for layer, (inputs, outputs) in enumerate(pairwise(self.sizes)):
            self.add(f"weight_{layer}", (inputs, outputs), self._rule(layer, inputs))
            self.add(f"bias_{layer}", (1, outputs), Rule())

    def _rule(self, layer: int, inputs: int) -> Rule:
        return Rule(decays=True, is_matrix=layer < len(self.settings.layers))

    def initialise(self, generators: Generators, sample: Tensor) -> None:
        gains = [0.4, *[1] * (len(self.settings.layers) - 1), 0]
        for layer, (inputs, gain) in enumerate(zip(self.sizes, gains, strict=False)):
            draw(self.weights[f"weight_{layer}"], self.settings.init, inputs, generators, gain)
            draw(self.weights[f"bias_{layer}"], self.settings.bias_init, inputs, generators)

    def combine(self, weights: Weights) -> Weights:
        if self.dtype == torch.float32:
            return weights
        return {name: own.to(self.dtype) for name, own in weights.items()}

    def compute(self, combined: Weights, encoded: Encoded, masks: Tensor | None = None) -> Tensor:
        """`masks` is [members, rows, all hidden units], for dropout."""
        layers = self.settings.layers
        hidden = self.activation(self._first_layer(combined, encoded))
        layer_masks = None if masks is None else masks.to(hidden.dtype).split(layers, dim=2)
        for layer in range(1, len(layers) + 1):
            kept = hidden if layer_masks is None else hidden * layer_masks[layer - 1]
            weight, bias = combined[f"weight_{layer}"], combined[f"bias_{layer}"]
            if layer == len(layers):
                break
            output = self.activation(torch.baddbmm(bias, kept, weight))
            if self.settings.residual and output.shape == hidden.shape:
                # In place only when predicting: the backward pass needs `output` as it was.
                output = output + hidden if output.requires_grad else output.add_(hidden)
            hidden = output
        if kept.dtype == torch.float32:
            return torch.baddbmm(bias, weight.mT, kept.mT).squeeze(1)
        # A product in bfloat16 would round the prediction itself to two or three digits.
        return (kept * weight.mT).sum(2, dtype=torch.float32) + bias[:, 0]

    def _first_layer(self, combined: Weights, encoded: Encoded) -> Tensor:
        return torch.baddbmm(combined["bias_0"], encoded[0], combined["weight_0"])

    @property
    def row_cost(self) -> int:
        return sum(self.sizes)


class CurvedMlp(Mlp):
    """Each number also enters through learned curves, and each column through a learned gate."""

    gate_of: Tensor

    def __init__(self, features: Features, settings: MlpSettings, members: int) -> None:
        assert settings.knots, "training settles it"
        columns = [
            at
            for at, own in enumerate(features.inputs)
            if own.kind == "number" and not own.scale.is_binary
        ]
        super().__init__(features, settings, members, added=len(columns) * settings.channels)
        width = self.expansion.width
        self.embedding = Embedding(
            width - len(self.expansion.large), columns, settings.channels, settings.knots, members
        )
        hats, widths = len(self.embedding.basis), int(self.embedding.hat_width[-1]) + 1
        self.add("gate", (width, 1), Rule(rate=6))
        self.add("hats", (len(columns), settings.channels, hats), Rule(rate=2))
        self.add("sharpness", (len(columns), 1, widths), Rule(is_held_out=True))
        gate_of = torch.cat(
            [torch.arange(width), self.embedding.columns.repeat_interleave(settings.channels)]
        )
        self.register_buffer("gate_of", gate_of, persistent=False)

    def _rule(self, layer: int, inputs: int) -> Rule:
        rate = {0: 0.5, len(self.settings.layers): 64 / inputs}.get(layer, 1)
        return super()._rule(layer, inputs)._replace(rate=rate)

    def initialise(self, generators: Generators, sample: Tensor) -> None:
        super().initialise(generators, sample)
        self.weights["gate"].data.fill_(1)
        self.embedding.initialise(generators, self.expansion(sample))

    def encode(self, x: Tensor) -> Encoded:
        return self.embedding.encode(self.expansion(x))

    def combine(self, weights: Weights) -> Weights:
        layers = {name: own for name, own in weights.items() if name.startswith(("weight", "bias"))}
        combined = super().combine(layers)
        gates = weights["gate"].index_select(1, self.gate_of)
        gated = combined.pop("weight_0") * gates.to(self.dtype)
        width = self.expansion.width
        combined["direct"], combined["curved"] = gated.split([width, self.sizes[0] - width], dim=1)
        table = self.embedding.table(weights["hats"], weights["sharpness"], self.dtype)
        return combined | {"table": table, "slopes": table.diff()}

    def _first_layer(self, combined: Weights, encoded: Encoded) -> Tensor:
        inputs, places = encoded
        curves = look_up(combined["table"], combined["slopes"], places).to(self.dtype)
        direct = torch.baddbmm(combined["bias_0"], inputs, combined["direct"])
        return direct.baddbmm_(curves, combined["curved"])
