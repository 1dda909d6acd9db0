"""NumPy code recorded as an ONNX graph, to export it or to run it faster."""

from tabfit.tracing import layers, operations  # noqa: F401  They register the operations.
