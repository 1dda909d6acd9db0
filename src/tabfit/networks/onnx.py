"""A user's networks as an ONNX graph, which predicts without their code."""

from functools import cached_property
from typing import Any

import numpy as np

from tabfit.arrays import is_traced
from tabfit.features.pipeline import Features
from tabfit.networks import Architecture, BatchedEnsemble, Encoded, Weights

# What one row is taken to need in a hidden layer, as the graph does not say.
HIDDEN_FLOATS = 256


class OnnxArchitecture(Architecture):
    requirements = ("onnxruntime",)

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
        return run_graph(self._session, inputs)

    @cached_property
    def _session(self) -> Any:
        return open_graph(self.shared_graph.tobytes())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    @property
    def row_cost(self) -> int:
        return self.encoder.width + HIDDEN_FLOATS

    def summary(self) -> str:
        return self.architecture.description


def open_graph(graph: bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Batches run on a core each.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def run_graph(session: Any, inputs: np.ndarray) -> np.ndarray:
    return session.run(None, {"x": np.ascontiguousarray(inputs)})[0]
