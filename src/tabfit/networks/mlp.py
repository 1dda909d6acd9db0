"""The multilayer perceptron, with or without embeddings of its numbers in front."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from tabfit.features.pipeline import Features
from tabfit.layers.embeddings import PiecewiseLinearEmbeddings, interpolate
from tabfit.layers.monotone import SEGMENTS, MonotoneEffects
from tabfit.networks import Architecture, BatchedEnsemble, Encoded, ParamGroup, Weights

SMALL_BATCH = 32
Activation = Literal["silu", "relu", "gelu", "tanh", "sigmoid"]
ACTIVATIONS = {
    "relu": torch.relu_,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid_,
}


class MlpArchitecture(Architecture):
    layers: list[int]
    activation: Activation
    residual: bool
    channels: int
    """The size of each number's embedding; 0 for none."""
    knots: int
    monotone: dict[int, int] = {}
    """Columns of the matrix, each with 1 for up or -1 for down."""

    def build(self, features: Features) -> "Mlp":
        return (EmbeddingMlp if self.channels else Mlp)(self, features)


class Mlp(BatchedEnsemble):
    architecture: MlpArchitecture

    def __init__(self, architecture: MlpArchitecture, features: Features, added: int = 0) -> None:
        """`added` counts the first layer's inputs beyond the features."""
        super().__init__(architecture, features)
        self.activation = ACTIVATIONS[architecture.activation]
        self.sizes = [self.encoder.width + added, *architecture.layers, 1]
        for layer, (inputs, outputs) in enumerate(pairwise(self.sizes)):
            self.add_parameter(f"weight_{layer}", (inputs, outputs), self._group(layer, inputs))
            self.add_parameter(f"bias_{layer}", (1, outputs), ParamGroup())
        self.monotone = None
        if architecture.monotone:
            self.monotone = MonotoneEffects(architecture.monotone, len(features.origins))
            count, units = len(architecture.monotone), self.sizes[-2]
            self.add_parameter("monotone_steps", (count, SEGMENTS), ParamGroup(lr_factor=4))
            self.add_parameter("monotone_weight", (units, count), ParamGroup(0.3, decays=True))
            self.add_parameter("monotone_bias", (1, count), ParamGroup(lr_factor=4))

    def _group(self, layer: int, inputs: int) -> ParamGroup:
        return ParamGroup(decays=True, is_matrix=layer < len(self.architecture.layers))

    def adapt(self, generators: Sequence[torch.Generator], sample: Tensor) -> None:
        """Initialise what depends on the training rows, of which `sample` has some."""
        if self.monotone:
            self.monotone.adapt(sample)

    def encode(self, x: Tensor) -> Encoded:
        if not self.monotone:
            return self._encode(x)
        return *self._encode(x * self.monotone.others), self.monotone.encode(x)

    def _encode(self, x: Tensor) -> Encoded:
        return (self.encoder(x),)

    def effective_weights(self, weights: Weights, dtype: torch.dtype = torch.float32) -> Weights:
        if dtype == torch.float32:
            return weights
        return {name: weight.to(dtype) for name, weight in weights.items()}

    def forward(self, weights: Weights, encoded: Encoded, masks: Tensor | None = None) -> Tensor:
        """`masks` is [members, rows, all hidden units]."""
        layers = self.architecture.layers
        hidden = self.activation(self._first_layer(weights, encoded))
        layer_masks = None if masks is None else masks.to(hidden.dtype).split(layers, dim=2)
        for layer in range(1, len(layers) + 1):
            kept = hidden if layer_masks is None else hidden * layer_masks[layer - 1]
            weight, bias = weights[f"weight_{layer}"], weights[f"bias_{layer}"]
            if layer == len(layers):
                break
            output = self.activation(torch.baddbmm(bias, kept, weight))
            if self.architecture.residual and output.shape == hidden.shape:
                # In place only when predicting: the backward pass needs `output` as it was.
                output = output + hidden if output.requires_grad else output.add_(hidden)
            hidden = output
        output = _last_layer(kept, weight, bias)
        return output + self.monotone(weights, kept, encoded[-1]) if self.monotone else output

    def _first_layer(self, weights: Weights, encoded: Encoded) -> Tensor:
        return torch.baddbmm(weights["bias_0"], encoded[0], weights["weight_0"])

    @property
    def row_cost(self) -> int:
        return sum(self.sizes)


def _last_layer(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if hidden.dtype != torch.float32:  # bfloat16 would round the prediction to two or three digits.
        return (hidden * weight.mT).sum(2, dtype=torch.float32) + bias[:, 0]
    # The transposed product is faster, but for one small batch its two autograd nodes cost more.
    if hidden.requires_grad and len(hidden) == 1 and hidden.shape[1] <= SMALL_BATCH:
        return torch.baddbmm(bias, hidden, weight).squeeze(2)
    return torch.baddbmm(bias, weight.mT, hidden.mT).squeeze(1)


class EmbeddingMlp(Mlp):
    """Each number also enters through its embedding, and each column has a learned scale."""

    scale_of: Tensor

    def __init__(self, architecture: MlpArchitecture, features: Features) -> None:
        columns = [
            at
            for at, column in enumerate(features.inputs)
            if column.kind == "number" and not column.scale.is_binary
        ]
        channels, width = architecture.channels, len(columns) * architecture.channels
        super().__init__(architecture, features, added=width)
        shared_width = self.encoder.width - len(self.encoder.encoded_columns)
        self.embedding = PiecewiseLinearEmbeddings(
            shared_width, columns, channels, architecture.knots, self.members
        )
        basis, resolutions = len(self.embedding.basis), int(self.embedding.resolution[-1]) + 1
        self.add_parameter("input_scale", (self.encoder.width, 1), ParamGroup(lr_factor=6))
        self.add_parameter("embeddings", (len(columns), channels, basis), ParamGroup(lr_factor=2))
        self.add_parameter(
            "sharpness", (len(columns), 1, resolutions), ParamGroup(is_hyperparameter=True)
        )
        embedded = self.embedding.columns.repeat_interleave(channels)
        scale_of = torch.cat([torch.arange(self.encoder.width), embedded])
        self.register_buffer("scale_of", scale_of, persistent=False)

    def _group(self, layer: int, inputs: int) -> ParamGroup:
        factor = {0: 0.5, len(self.architecture.layers): 64 / inputs}.get(layer, 1)
        return super()._group(layer, inputs)._replace(lr_factor=factor)

    def adapt(self, generators: Sequence[torch.Generator], sample: Tensor) -> None:
        super().adapt(generators, sample)
        self.weights["input_scale"].data.fill_(1)
        self.embedding.adapt(generators, self.encoder(sample))

    def _encode(self, x: Tensor) -> Encoded:
        return self.embedding.encode(self.encoder(x))

    def effective_weights(self, weights: Weights, dtype: torch.dtype = torch.float32) -> Weights:
        layers = {k: v for k, v in weights.items() if k.startswith(("weight", "bias", "monotone"))}
        effective = super().effective_weights(layers, dtype)
        scales = weights["input_scale"].index_select(1, self.scale_of)
        first, width = effective.pop("weight_0") * scales.to(dtype), self.encoder.width
        effective["direct"], effective["embedded"] = first.split([width, self.sizes[0] - width], 1)
        table = self.embedding.table(weights["embeddings"], weights["sharpness"], dtype)
        return effective | {"table": table, "slopes": table.diff()}

    def _first_layer(self, weights: Weights, encoded: Encoded) -> Tensor:
        inputs, positions, *_ = encoded
        embedded = interpolate(weights["table"], weights["slopes"], positions).to(inputs.dtype)
        direct = torch.baddbmm(weights["bias_0"], inputs, weights["direct"])
        return direct.baddbmm_(embedded, weights["embedded"])
