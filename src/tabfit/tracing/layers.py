"""Dense layers as grouped 1×1 convolutions, with a group for each member.

It is the same arithmetic. But ONNX Runtime fuses a convolution with its bias, a sum and a ReLU,
and keeps it in a layout for vector units, which it does not for a batched matrix product.
"""

from typing import Any

import numpy as np

from tabfit.layers import functional
from tabfit.tracing.traced import Traced

# The layout for vector units needs each group's inputs to be a multiple of this.
VECTOR_FLOATS = 16


class Activations(Traced):
    """[members, rows, units], which is also at hand as an image: [1, members × units, 1, rows]."""

    def __init__(self, image: Traced, members: int) -> None:
        plain = image.reshape(members, -1, image.shape[-1]).mT
        super().__init__(plain.graph, plain.name, plain.shape, plain.dtype)
        self.image = image

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Activations) and other.shape == self.shape:
            return Activations(self.image + other.image, len(self))
        return super().__add__(other)


@functional.linear.register
def _linear(x: Traced, weight: np.ndarray, bias: np.ndarray) -> Traced:
    (members, inputs, units), rows = weight.shape, x.shape[1]
    image = x.image if isinstance(x, Activations) else x.mT.reshape(1, -1, 1, rows)
    kernel, shape = weight.mT.reshape(-1, inputs, 1, 1), (1, members * units, 1, rows)
    return Activations(
        image.apply("Conv", kernel, bias.ravel(), shape=shape, group=len(x)), members
    )


@functional.linear_of_two.register
def _linear_of_two(
    x: Traced, weight: np.ndarray, other: Any, other_weight: np.ndarray, bias: np.ndarray
) -> Traced:
    joined = np.concatenate([weight, other_weight], axis=1)
    padding = -joined.shape[1] % VECTOR_FLOATS
    parts = [x.mT, other.mT, x.lift(np.zeros((1, padding, 1), np.float32))]
    inputs: Any = np.concatenate(
        [
            part.broadcast_to((len(weight), part.shape[1], x.shape[1]))
            for part in parts
            if part.size
        ],
        axis=1,
    )
    return _linear(inputs.mT, np.pad(joined, [(0, 0), (0, padding), (0, 0)]), bias)


@functional.relu.register
def _relu(x: Traced) -> Traced:
    if isinstance(x, Activations):
        return Activations(x.image.apply("Relu"), len(x))
    return x.apply("Relu")
