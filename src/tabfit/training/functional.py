"""torch's side of `layers/functional.py`: the same operations, with gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tabfit.layers import functional

SMALL_BATCH = 32


def _linear_of_two(
    x: Tensor, weight: Tensor, other: Tensor, other_weight: Tensor, bias: Tensor
) -> Tensor:
    return torch.baddbmm(bias, x, weight).baddbmm_(other, other_weight)


def _linear_output(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if x.dtype != torch.float32:  # bfloat16 would round the prediction to two or three digits.
        return (x * weight.mT).sum(2, dtype=torch.float32) + bias[:, 0]
    # The transposed product is faster, but for one small batch its two autograd nodes cost more.
    if x.requires_grad and len(x) == 1 and x.shape[1] <= SMALL_BATCH:
        return torch.baddbmm(bias, x, weight).squeeze(2)
    return torch.baddbmm(bias, weight.mT, x.mT).squeeze(1)


def _interpolate(positions: Tensor, table: Tensor, slopes: Tensor) -> Tensor:
    positions = positions.contiguous()
    entries = positions.long().expand(*table.shape[:-1], -1)
    return table.gather(-1, entries).addcmul_(slopes.gather(-1, entries), positions.frac())


ON_TENSORS: dict[Any, Callable[..., Any]] = {
    functional.linear: lambda x, weight, bias: torch.baddbmm(bias, x, weight),
    functional.linear_of_two: _linear_of_two,
    functional.linear_output: _linear_output,
    functional.cast: lambda x, dtype: x.to(dtype or torch.float32),
    functional.index_select: torch.index_select,
    functional.split: lambda x, at: x.split([at, x.shape[1] - at], 1),
    functional.interpolate: _interpolate,
    functional.exp: torch.exp,
    functional.softplus: torch.nn.functional.softplus,
    functional.relu: torch.relu_,
    functional.tanh: torch.tanh,
    functional.sigmoid: torch.sigmoid_,
    functional.silu: torch.nn.functional.silu,
    functional.gelu: torch.nn.functional.gelu,
}
for operation, on_tensors in ON_TENSORS.items():
    operation.register(Tensor, on_tensors)
