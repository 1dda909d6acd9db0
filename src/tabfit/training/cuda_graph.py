"""Replaying a step as a CUDA graph: launching its small kernels takes longer than they do."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_STEPS = 3


class GraphedStep:
    """Wraps a step that takes only tensors, always of the same shapes, and works in place."""

    def __init__(self, step: Callable[..., None]) -> None:
        self._step, self._calls = step, 0
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> None:
        self._calls += 1
        if self._calls <= WARM_UP_STEPS:  # Real steps, on the stream that will be captured.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step(*inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if not self._inputs:
            self._inputs = [tensor.contiguous().clone() for tensor in inputs]
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._step(*self._inputs)
        for static, tensor in zip(self._inputs, inputs, strict=True):
            static.copy_(tensor)
        self._graph.replay()
