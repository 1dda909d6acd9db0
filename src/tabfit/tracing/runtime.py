"""Running NumPy code in ONNX Runtime, which fuses a layer's operations and holds no GIL."""

import os
from collections.abc import Callable
from threading import Lock
from typing import Any

import numpy as np

from tabfit.arrays import is_traced
from tabfit.tracing.graph import ROWS, Graph
from tabfit.tracing.traced import Traced

NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
# Its kernels round the rows that are left over from blocks of this many in another way.
BLOCK_ROWS = 4
_opening = Lock()


class Session:
    """A graph of one input, `x`, and one output. It opens at its first call."""

    def __init__(self, graph: Callable[[], bytes]) -> None:
        self._graph, self._opened = graph, None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self._opened is None:
            with _opening:
                self._opened = self._opened or _open(self._graph())
        return self._opened.run(None, {"x": np.ascontiguousarray(x)})[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self._graph,)


class Compiled:
    """A function of float32 [rows, width] that is traced once, with the weights it then has."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], width: int) -> None:
        self._function, self._width = function, width
        self._session = Session(self._trace)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if is_traced(x) or not len(x):
            return self._function(x)
        rows, columns = len(x), x.T
        if padding := -rows % BLOCK_ROWS:  # So that no row's result depends on its batch.
            columns = np.zeros((self._width, rows + padding), np.float32)
            columns[:, :rows] = x.T
        return self._session(columns.astype(np.float32, copy=False))[..., :rows]

    def _trace(self) -> bytes:
        # The rows come last, so that each operation runs along them.
        graph, shape, dtype = Graph(), (self._width, ROWS), np.dtype(np.float32)
        x: Any = Traced(graph, graph.input("x", dtype, shape=shape), shape, dtype)
        graph.rows = x.apply("Shape", start=1).name
        return graph.model({"y": self._function(x.T)})


def _open(graph: bytes) -> Any:
    # Unless this is set when it starts, it reports to its makers.
    was_chosen = NO_TELEMETRY in os.environ
    os.environ.setdefault(NO_TELEMETRY, "1")
    try:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Batches run on a core each.
        options.enable_cpu_mem_arena = False  # A sweep holds hundreds of sessions.
        options.log_severity_level = 4
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    finally:
        if not was_chosen:
            del os.environ[NO_TELEMETRY]
