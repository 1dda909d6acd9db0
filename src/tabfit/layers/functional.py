"""The operations of a forward pass that NumPy and torch spell differently.

These are NumPy's. `training/functional.py` registers torch's, so a network's one `forward` takes
tensors in training and arrays in predicting. An activation may overwrite its input.
"""

from functools import singledispatch
from typing import Any

import numpy as np

from tabfit.arrays import take

# A NumPy array or a torch tensor.
Array = Any

# Abramowitz and Stegun (1964), 7.1.26: erf to within 1.5e-7.
ERF_SCALE = 0.3275911
ERF_POLYNOMIAL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


@singledispatch
def linear(x: Array, weight: Array, bias: Array) -> Array:
    """[members, rows, inputs] by [members, inputs, outputs], plus a bias that broadcasts."""
    return x @ weight + bias


@singledispatch
def linear_of_two(x: Array, weight: Array, other: Array, other_weight: Array, bias: Array) -> Array:
    """`linear` of two inputs side by side."""
    return x @ weight + other @ other_weight + bias


@singledispatch
def linear_output(x: Array, weight: Array, bias: Array) -> Array:
    """`linear` with one output, in float32: [members, rows]."""
    return (weight.mT @ x.mT + bias)[:, 0]


@singledispatch
def cast(x: Array, dtype: Any) -> Array:
    """To a torch dtype, or to float32 for None. NumPy's arrays always are float32."""
    return x


@singledispatch
def index_select(x: Array, axis: int, index: Array) -> Array:
    return np.take(x, index, axis)


@singledispatch
def split(x: Array, at: int) -> tuple[Array, Array]:
    """Along the second axis."""
    return x[:, :at], x[:, at:]


@singledispatch
def interpolate(positions: Array, table: Array, slopes: Array) -> Array:
    """Linearly, in each number's table of [members, numbers, channels, entries].

    [members, numbers, 1, rows] → [members, numbers, channels, rows]. In predicting, all members
    share the positions, so one lookup fetches an entry for all of them.
    """
    (members, numbers, channels, count), places = slopes.shape, positions[0, :, 0]
    below = places.astype(np.int64)
    entries = below + np.arange(numbers)[:, None] * count

    def look_up(part: np.ndarray) -> np.ndarray:
        by_entry = part[..., :count].transpose(1, 3, 0, 2).reshape(-1, members * channels)
        return take(by_entry, entries).mT

    fractions = (places - below.astype(np.float32))[:, None]
    values = look_up(table) + look_up(slopes) * fractions
    return values.reshape(numbers, members, channels, places.shape[1]).transpose(1, 0, 2, 3)


@singledispatch
def exp(x: Array) -> Array:
    return np.exp(x)


@singledispatch
def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


@singledispatch
def relu(x: Array) -> Array:
    return np.maximum(x, 0)


@singledispatch
def tanh(x: Array) -> Array:
    return np.tanh(x)


@singledispatch
def sigmoid(x: Array) -> Array:
    return np.tanh(x / 2) / 2 + 0.5  # Unlike `exp`, it cannot overflow.


@singledispatch
def silu(x: Array) -> Array:
    return x * sigmoid(x)


@singledispatch
def gelu(x: Array) -> Array:
    z = np.minimum(abs(x) * 0.5**0.5, 10)
    t, series = 1 / (1 + ERF_SCALE * z), 0.0
    for coefficient in ERF_POLYNOMIAL:
        series = (series + coefficient) * t
    return np.maximum(x, 0) - abs(x) * series * np.exp(-z * z) / 2
