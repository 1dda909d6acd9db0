"""The operations of a forward pass that NumPy and torch spell differently.

These are NumPy's. `training/functional.py` registers torch's, so a network's one `forward` takes
tensors in training and arrays in predicting. An activation may overwrite its input.
"""

from functools import singledispatch
from typing import Any

import numpy as np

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
def add_linear(total: Array, x: Array, weight: Array) -> Array:
    """`total + x @ weight`, which may overwrite `total`."""
    return total + x @ weight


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
    """Linearly, between the entries along the table's last axis. The other axes broadcast."""
    entries = positions.astype(np.int64)
    value, slope = (np.take_along_axis(part, entries, -1) for part in (table, slopes))
    return value + slope * (positions - np.floor(positions))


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
