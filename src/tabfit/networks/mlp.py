"""The multilayer perceptron, with or without embeddings of its numbers in front."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from tabfit.features.pipeline import Features
from tabfit.layers import functional
from tabfit.layers.embeddings import PiecewiseLinearEmbeddings
from tabfit.layers.functional import Array, cast, index_select, interpolate, linear
from tabfit.layers.monotone import SEGMENTS, MonotoneEffects
from tabfit.networks import Architecture, BatchedEnsemble, Encoded, FirstLayer, ParamGroup, Weights
from tabfit.tracing.runtime import Compiled

Activation = Literal["silu", "relu", "gelu", "tanh", "sigmoid"]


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

    def adapt(self, sample: np.ndarray, uniform: Callable[..., np.ndarray]) -> None:
        """Initialise what depends on the training rows, of which `sample` has some.

        `uniform(*shape)` draws [members, *shape] random numbers.
        """
        if self.monotone:
            self.monotone.adapt(sample)

    def encode(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        if not self.monotone:
            return self._encode(x)
        return *self._encode(x * self.monotone.others), self.monotone.encode(x)

    def _encode(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        return (self.encoder.forward(x),)

    def forward(self, weights: Weights, encoded: Encoded, masks: Array | None = None) -> Array:
        """`masks` is [members, rows, all hidden units]."""
        curves = self.monotone and self.monotone.curves(weights, encoded[-1])
        return self._later_layers(weights, self._first_layer(weights, encoded), curves, masks)

    def first_layer(self, x: np.ndarray) -> FirstLayer:
        weights, encoded = self.final_weights, self.encode_for_members(x)
        inputs, weight, sources = self._first_terms(weights, encoded)
        bias = weights["bias_0"][0].T
        if self.monotone:  # Its curves pass through as further units.
            count = len(self.monotone.columns)
            inputs = np.vstack([inputs, self.monotone.curves(weights, encoded[-1])[0].T])
            weight, bias = np.pad(weight, (0, count)), np.pad(bias, [(0, count), (0, 0)])
            np.fill_diagonal(weight[-count:, -count:], 1)
            sources = np.append(sources, self.monotone.columns)
        return FirstLayer(inputs, weight, bias, sources)

    def from_first_layer(self, sums: np.ndarray) -> np.ndarray:
        return self._compiled_later_layers(sums.T)

    @cached_property
    def _compiled_later_layers(self) -> Compiled:
        return Compiled(self._from_sums, self.sizes[1] + len(self.architecture.monotone))

    def _from_sums(self, sums: np.ndarray) -> np.ndarray:
        first, curves = sums.T[None, : self.sizes[1]].mT, sums.T[None, self.sizes[1] :].mT
        return self._later_layers(self.final_weights, first, curves)[0]

    def _first_terms(self, weights: Weights, encoded: Encoded) -> tuple[np.ndarray, ...]:
        """The inputs, weight and sources of `FirstLayer`."""
        return encoded[0][0].T, weights["weight_0"][0], self.encoder.sources

    def _first_layer(self, weights: Weights, encoded: Encoded) -> Array:
        return linear(encoded[0], weights["weight_0"], weights["bias_0"])

    def _later_layers(
        self, weights: Weights, first: Array, curves: Array | None, masks: Array | None = None
    ) -> Array:
        """From the first layer's sums on."""
        layers, end = self.architecture.layers, 0
        activation = getattr(functional, self.architecture.activation)
        hidden = activation(first)
        for layer, units in enumerate(layers, start=1):
            kept, end = hidden, end + units
            if masks is not None:
                kept = hidden * cast(masks[:, :, end - units : end], hidden.dtype)
            weight, bias = weights[f"weight_{layer}"], weights[f"bias_{layer}"]
            if layer == len(layers):
                break
            output = activation(linear(kept, weight, bias))
            is_residual = self.architecture.residual and layers[layer] == units
            hidden = output + hidden if is_residual else output
        output = functional.linear_output(kept, weight, bias)
        return output + self.monotone.forward(weights, kept, curves) if self.monotone else output

    @property
    def row_cost(self) -> int:
        return sum(self.sizes)


class EmbeddingMlp(Mlp):
    """Each number also enters through its embedding, and each column has a learned scale."""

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

    def _group(self, layer: int, inputs: int) -> ParamGroup:
        factor = {0: 0.5, len(self.architecture.layers): 64 / inputs}.get(layer, 1)
        return super()._group(layer, inputs)._replace(lr_factor=factor)

    @property
    def constants(self) -> dict[str, np.ndarray]:
        embedding = self.embedding
        embedded = embedding.columns.repeat(embedding.channels)
        return {
            "scale_of": np.concatenate([np.arange(self.encoder.width), embedded]),
            **{name: getattr(embedding, name) for name in ("start", "basis", "resolution")},
        }

    def adapt(self, sample: np.ndarray, uniform: Callable[..., np.ndarray]) -> None:
        super().adapt(sample, uniform)
        self.weights["input_scale"].fill(1)
        draws = uniform(2, len(self.embedding.columns), self.embedding.channels, 1)
        self.embedding.adapt(self.encoder.forward(sample), draws)

    def _encode(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        return self.embedding.encode(self.encoder.forward(x))

    def effective_weights(self, weights: Weights, dtype: Any = None) -> Weights:
        layers = {k: v for k, v in weights.items() if k.startswith(("weight", "bias", "monotone"))}
        effective = super().effective_weights(layers, dtype)
        scales = index_select(weights["input_scale"], 1, weights["scale_of"])
        first = effective.pop("weight_0") * cast(scales, dtype)
        table = self.embedding.table(weights, dtype)
        effective["direct"], effective["embedded"] = functional.split(first, self.encoder.width)
        return effective | {"table": table, "slopes": table[..., 1:] - table[..., :-1]}

    def _first_layer(self, weights: Weights, encoded: Encoded) -> Array:
        embedded = cast(self._embedded(weights, encoded[1]), encoded[0].dtype)
        return functional.linear_of_two(
            encoded[0], weights["direct"], embedded, weights["embedded"], weights["bias_0"]
        )

    def _first_terms(self, weights: Weights, encoded: Encoded) -> tuple[np.ndarray, ...]:
        inputs = np.vstack([encoded[0][0].T, self._embedded(weights, encoded[1])[0].T])
        weight = np.vstack([weights["direct"][0], weights["embedded"][0]])
        return inputs, weight, self.encoder.sources[self.constants["scale_of"]]

    def _embedded(self, weights: Weights, positions: Array) -> Array:
        """[members, rows, numbers] → [members, rows, numbers × channels]."""
        values = interpolate(positions.mT[:, :, None], weights["table"], weights["slopes"])
        return values.reshape(self.members, weights["embedded"].shape[1], values.shape[3]).mT
