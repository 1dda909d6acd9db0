"""Embeddings of numbers, with which a small network can follow steps and sharp bends."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

SOFT_LIMIT = 3.0
INPUT_GAIN = 2.5
# A basis function half as wide is lower by this power of two.
SMOOTHNESS = 0.6
# A much repeated value takes fewer knots than its share of the rows.
TIE_POWER = 0.7


class PiecewiseLinearEmbeddings(nn.Module):
    """Learned curves for each number, after Gorishniy, Rubachev and Babenko (2022).

    A number's rank among the training rows is its position in a table of `knots + 1` entries,
    between which a curve is straight. The table is a sum of triangular basis functions of every
    width: wide ones learn fast and narrow ones slowly, so detail appears only where the data
    insists.
    """

    shared_range: Tensor
    shared_values: Tensor
    shared_positions: Tensor
    start: Tensor
    basis: Tensor
    resolution: Tensor
    columns: Tensor

    def __init__(
        self, width: int, columns: list[int], channels: int, knots: int, members: int
    ) -> None:
        """`columns` are the inputs that are embedded, of the `width` that all members share."""
        super().__init__()
        self.channels, self.knots = channels, knots
        grid = torch.linspace(0, 1, knots + 1)
        spans = [2 ** (level + 1) for level in range(int(math.log2(knots)))]
        triangles = [
            (1 - (grid - torch.linspace(0, 1, span + 1)[:, None]).abs() * span).clamp(min=0)
            * (span / 2) ** -SMOOTHNESS
            for span in spans
        ]
        resolution = torch.arange(len(spans)).repeat_interleave(torch.tensor(spans) + 1)
        self.register_buffer("basis", torch.cat(triangles), persistent=False)
        self.register_buffer("resolution", resolution, persistent=False)
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.long), persistent=False)
        shape = (members, len(columns), channels, knots + 1)
        self.register_buffer("start", torch.zeros(shape))
        self.register_buffer("shared_range", torch.zeros(3, width))  # Low, high and mean.
        self.register_buffer("shared_values", torch.zeros(len(columns), 2 * knots + 1))
        self.register_buffer("shared_positions", torch.zeros(len(columns), 2 * knots + 1))

    def adapt(self, generators: Sequence[torch.Generator], inputs: Tensor) -> None:
        low, high, mean = self.shared_range
        low[:], high[:] = inputs.amin(0), inputs.amax(0)
        mean[:] = _softly_clipped(inputs).mean(0)
        for at, column in enumerate(inputs[:, self.columns].T.numpy()):
            values, counts = np.unique(column, return_counts=True)
            ranks = np.cumsum(counts**TIE_POWER) - counts**TIE_POWER / 2
            ranks = (ranks - ranks[0]) / max(ranks[-1] - ranks[0], 1e-9)
            kept = np.searchsorted(ranks, np.linspace(0, ranks[-1], 2 * self.knots + 1))
            self.shared_values[at] = torch.from_numpy(values[kept])
            self.shared_positions[at] = torch.from_numpy(ranks[kept] * (self.knots - 1e-3))

        # Every member starts from other gentle waves, which keeps the ensemble diverse.
        grid, channel = torch.linspace(0, 1, self.knots + 1), torch.arange(self.channels)[:, None]
        for start, generator in zip(self.start, generators, strict=True):
            jitter, phase = torch.rand(2, len(self.columns), self.channels, 1, generator=generator)
            waves = 6 ** ((channel + jitter) / self.channels)
            start[:] = 0.8 * waves**-0.7 * torch.cos(math.pi * (waves * grid + 2 * phase))

    def encode(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs, held to their training range, and [rows, numbers] of positions."""
        low, high, mean = self.shared_range
        inputs = inputs.clamp(low, high)
        numbers = inputs.T.index_select(0, self.columns)
        below = self._value_below(numbers)
        first, last = (self.shared_values[:, end:].gather(1, below) for end in (0, 1))
        between = ((numbers - first) / (last - first).clamp_(min=1e-30)).clamp_(0, 1)
        lower, upper = (self.shared_positions[:, end:].gather(1, below) for end in (0, 1))
        return _softly_clipped(inputs).sub_(mean).mul_(INPUT_GAIN), lower.lerp(upper, between).T

    def _value_below(self, numbers: Tensor) -> Tensor:
        """Bisection without branches, which is four times as fast as `torch.searchsorted`."""
        at, stride = torch.zeros_like(numbers), self.knots
        while stride:
            ahead = self.shared_values[:, stride:].gather(1, at.long())
            at.add_(ahead.lt_(numbers), alpha=stride)
            stride //= 2
        return at.long()

    def table(self, heights: Tensor, sharpness: Tensor, dtype: torch.dtype) -> Tensor:
        """[members, numbers, channels, knots + 1]. `sharpness` is each resolution's log gain."""
        heights = (heights * sharpness.exp().index_select(3, self.resolution)).to(dtype)
        return self.start + heights @ self.basis.to(dtype)


def interpolate(table: Tensor, slopes: Tensor, positions: Tensor) -> Tensor:
    """[members, rows, numbers] of positions → [members, rows, numbers × channels]."""
    if positions.stride(0) == 0:  # The same for every member, as in predicting.
        positions = positions[:1]
    positions = positions.mT.contiguous()[:, :, None]
    knot = positions.long().expand(*table.shape[:3], -1)
    values = table.gather(3, knot).addcmul_(slopes.gather(3, knot), positions.frac())
    return values.flatten(1, 2).mT


def _softly_clipped(inputs: Tensor) -> Tensor:
    return (inputs / SOFT_LIMIT).square_().add_(1).rsqrt_().mul_(inputs)
