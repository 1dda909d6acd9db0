"""A user's networks as an ONNX graph, which predicts without their code."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tabfit.arrays import is_traced
from tabfit.features.pipeline import Features
from tabfit.networks import Architecture, BatchedEnsemble, Encoded, Weights
from tabfit.tracing.runtime import Session

# What one row is taken to need in a hidden layer, as the graph does not say.
HIDDEN_FLOATS = 256


class OnnxArchitecture(Architecture):
    graph_bytes: int
    description: str

    def build(self, features: Features) -> "OnnxEnsemble":
        return OnnxEnsemble(self, features)


class OnnxEnsemble(BatchedEnsemble):
    """The graph maps [rows, width] to [members, rows]. Its bytes are stored as an array."""

    architecture: OnnxArchitecture
    persistent = ("shared_graph",)

    def __init__(self, architecture: OnnxArchitecture, features: Features) -> None:
        super().__init__(architecture, features)
        self.shared_graph = np.zeros(architecture.graph_bytes, dtype=np.uint8)

    def forward(self, weights: Weights, encoded: Encoded, masks: None = None) -> np.ndarray:
        if is_traced(inputs := encoded[0][0]):
            return inputs.apply_graph(self.shared_graph.tobytes(), (self.members, len(inputs)))
        if not len(inputs):  # A user's graph need not take that.
            return np.empty((self.members, 0), dtype=np.float32)
        return self._session(inputs)

    @cached_property
    def _session(self) -> Session:
        return Session(self.shared_graph.tobytes)

    @cached_property
    def _compiled(self) -> Callable[[np.ndarray], np.ndarray]:
        return self.member_outputs  # It is a graph already.

    @property
    def row_cost(self) -> int:
        return self.encoder.width + HIDDEN_FLOATS

    def summary(self) -> str:
        return self.architecture.description
