"""The multilayer perceptron, with or without embeddings of its numbers in front."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tabfit.features.pipeline import Features
from tabfit.networks import Architecture, BatchedEnsemble, Encoded, ParamGroup, Weights

Activation = Literal["silu", "relu", "gelu", "tanh", "sigmoid"]
ACTIVATIONS = {
    "relu": torch.relu_,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid_,
}
SOFT_LIMIT = 3.0
INPUT_GAIN = 2.5
# A basis function half as wide is lower by this power of two.
SMOOTHNESS = 0.6
# A much repeated value takes fewer knots than its share of the rows.
TIE_POWER = 0.7


class MlpArchitecture(Architecture):
    layers: list[int]
    activation: Activation
    residual: bool
    channels: int
    """The size of each number's embedding; 0 for none."""
    knots: int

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

    def _group(self, layer: int, inputs: int) -> ParamGroup:
        return ParamGroup(decays=True, is_matrix=layer < len(self.architecture.layers))

    def adapt(self, generators: Sequence[torch.Generator], sample: Tensor) -> None:
        """Initialise what depends on the training rows, of which `sample` has some."""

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
        if kept.dtype == torch.float32:
            return torch.baddbmm(bias, weight.mT, kept.mT).squeeze(1)
        # A product in bfloat16 would round the prediction itself to two or three digits.
        return (kept * weight.mT).sum(2, dtype=torch.float32) + bias[:, 0]

    def _first_layer(self, weights: Weights, encoded: Encoded) -> Tensor:
        return torch.baddbmm(weights["bias_0"], encoded[0], weights["weight_0"])

    @property
    def row_cost(self) -> int:
        return sum(self.sizes)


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
        self.embedding = PiecewiseLinearEmbeddings(shared_width, columns, architecture)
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
        self.weights["input_scale"].data.fill_(1)
        self.embedding.adapt(generators, self.encoder(sample))

    def encode(self, x: Tensor) -> Encoded:
        return self.embedding.encode(self.encoder(x))

    def effective_weights(self, weights: Weights, dtype: torch.dtype = torch.float32) -> Weights:
        layers = {k: v for k, v in weights.items() if k.startswith(("weight", "bias"))}
        effective = super().effective_weights(layers, dtype)
        scales = weights["input_scale"].index_select(1, self.scale_of)
        first, width = effective.pop("weight_0") * scales.to(dtype), self.encoder.width
        effective["direct"], effective["embedded"] = first.split([width, self.sizes[0] - width], 1)
        table = self.embedding.table(weights["embeddings"], weights["sharpness"], dtype)
        return effective | {"table": table, "slopes": table.diff()}

    def _first_layer(self, weights: Weights, encoded: Encoded) -> Tensor:
        inputs, positions = encoded
        embedded = _interpolate(weights["table"], weights["slopes"], positions).to(inputs.dtype)
        direct = torch.baddbmm(weights["bias_0"], inputs, weights["direct"])
        return direct.baddbmm_(embedded, weights["embedded"])


class PiecewiseLinearEmbeddings(nn.Module):
    """Learned curves for each number, after Gorishniy, Rubachev and Babenko (2022).

    A number's rank among the training rows is its position in a table of `knots + 1` entries,
    between which a curve is straight. The table is a sum of triangular basis functions of every
    width: wide ones learn fast and narrow ones slowly, so detail appears only where the data
    insists.
    """

    shared_range: Tensor
    shared_values: Tensor
    shared_positions: Tensor
    start: Tensor
    basis: Tensor
    resolution: Tensor
    columns: Tensor

    def __init__(self, width: int, columns: list[int], architecture: MlpArchitecture) -> None:
        """`columns` are the inputs that are embedded, of the `width` that all members share."""
        super().__init__()
        self.channels, self.knots = channels, knots = architecture.channels, architecture.knots
        grid = torch.linspace(0, 1, knots + 1)
        spans = [2 ** (level + 1) for level in range(int(math.log2(knots)))]
        triangles = [
            (1 - (grid - torch.linspace(0, 1, span + 1)[:, None]).abs() * span).clamp(min=0)
            * (span / 2) ** -SMOOTHNESS
            for span in spans
        ]
        resolution = torch.arange(len(spans)).repeat_interleave(torch.tensor(spans) + 1)
        self.register_buffer("basis", torch.cat(triangles), persistent=False)
        self.register_buffer("resolution", resolution, persistent=False)
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.long), persistent=False)
        shape = (architecture.members, len(columns), channels, knots + 1)
        self.register_buffer("start", torch.zeros(shape))
        self.register_buffer("shared_range", torch.zeros(3, width))  # Low, high and mean.
        self.register_buffer("shared_values", torch.zeros(len(columns), 2 * knots + 1))
        self.register_buffer("shared_positions", torch.zeros(len(columns), 2 * knots + 1))

    def adapt(self, generators: Sequence[torch.Generator], inputs: Tensor) -> None:
        low, high, mean = self.shared_range
        low[:], high[:] = inputs.amin(0), inputs.amax(0)
        mean[:] = _softly_clipped(inputs).mean(0)
        for at, column in enumerate(inputs[:, self.columns].T.numpy()):
            values, counts = np.unique(column, return_counts=True)
            ranks = np.cumsum(counts**TIE_POWER) - counts**TIE_POWER / 2
            ranks = (ranks - ranks[0]) / max(ranks[-1] - ranks[0], 1e-9)
            kept = np.searchsorted(ranks, np.linspace(0, ranks[-1], 2 * self.knots + 1))
            self.shared_values[at] = torch.from_numpy(values[kept])
            self.shared_positions[at] = torch.from_numpy(ranks[kept] * (self.knots - 1e-3))

        # Every member starts from other gentle waves, which keeps the ensemble diverse.
        grid, channel = torch.linspace(0, 1, self.knots + 1), torch.arange(self.channels)[:, None]
        for start, generator in zip(self.start, generators, strict=True):
            jitter, phase = torch.rand(2, len(self.columns), self.channels, 1, generator=generator)
            waves = 6 ** ((channel + jitter) / self.channels)
            start[:] = 0.8 * waves**-0.7 * torch.cos(math.pi * (waves * grid + 2 * phase))

    def encode(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs, held to their training range, and [rows, numbers] of positions."""
        low, high, mean = self.shared_range
        inputs = inputs.clamp(low, high)
        numbers = inputs.T.index_select(0, self.columns)
        below = self._value_below(numbers)
        first, last = (self.shared_values[:, end:].gather(1, below) for end in (0, 1))
        between = ((numbers - first) / (last - first).clamp_(min=1e-30)).clamp_(0, 1)
        lower, upper = (self.shared_positions[:, end:].gather(1, below) for end in (0, 1))
        return _softly_clipped(inputs).sub_(mean).mul_(INPUT_GAIN), lower.lerp(upper, between).T

    def _value_below(self, numbers: Tensor) -> Tensor:
        """Bisection without branches, which is four times as fast as `torch.searchsorted`."""
        at, stride = torch.zeros_like(numbers), self.knots
        while stride:
            ahead = self.shared_values[:, stride:].gather(1, at.long())
            at.add_(ahead.lt_(numbers), alpha=stride)
            stride //= 2
        return at.long()

    def table(self, heights: Tensor, sharpness: Tensor, dtype: torch.dtype) -> Tensor:
        """[members, numbers, channels, knots + 1]. `sharpness` is each resolution's log gain."""
        heights = (heights * sharpness.exp().index_select(3, self.resolution)).to(dtype)
        return self.start + heights @ self.basis.to(dtype)


def _interpolate(table: Tensor, slopes: Tensor, positions: Tensor) -> Tensor:
    """[members, rows, numbers] of positions → [members, rows, numbers × channels]."""
    if positions.stride(0) == 0:  # The same for every member, as in predicting.
        positions = positions[:1]
    positions = positions.mT.contiguous()[:, :, None]
    knot = positions.long().expand(*table.shape[:3], -1)
    values = table.gather(3, knot).addcmul_(slopes.gather(3, knot), positions.frac())
    return values.flatten(1, 2).mT


def _softly_clipped(inputs: Tensor) -> Tensor:
    return (inputs / SOFT_LIMIT).square_().add_(1).rsqrt_().mul_(inputs)
