"""Effects that only rise or only fall, whatever the other columns hold."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

SEGMENTS = 24


class MonotoneEffects(nn.Module):
    """The sum over the monotone columns of `softplus(h(others)) * m(column)`.

    `m` is a sum of ramps with positive heights, between knots at the column's quantiles. The
    hidden layers see only the other columns, so each term is monotone by construction.
    """

    columns: Tensor
    signs: Tensor
    others: Tensor
    shared_knots: Tensor

    def __init__(self, directions: Mapping[int, int], width: int) -> None:
        super().__init__()
        columns = torch.tensor(list(directions))
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("signs", torch.tensor([*directions.values()]), persistent=False)
        self.register_buffer(
            "others", torch.ones(width).index_fill(0, columns, 0), persistent=False
        )
        self.register_buffer("shared_knots", torch.zeros(len(columns), SEGMENTS + 1))

    def adapt(self, sample: Tensor) -> None:
        """Half the knots are even in rank and half in value, so that a long tail gets some."""
        values = sample[:, self.columns]
        by_rank = values.quantile(torch.linspace(0, 1, SEGMENTS // 2 + 1), dim=0)
        shares = (torch.arange(SEGMENTS // 2)[:, None] + 0.5) / (SEGMENTS // 2)
        knots = torch.cat([by_rank, by_rank[0].lerp(by_rank[-1], shares)])
        self.shared_knots[:] = knots.sort(dim=0).values.T

    def encode(self, x: Tensor) -> Tensor:
        """[rows, columns] → [rows, monotone columns × SEGMENTS]: each ramp, zero at the median."""
        knots = self.shared_knots
        values = torch.cat([knots[None, :, SEGMENTS // 2], x[:, self.columns]])[..., None]
        ramps = ((values - knots[:, :-1]) / knots.diff().clamp(min=1e-30)).clamp_(0, 1)
        return ((ramps[1:] - ramps[0]) * (knots.diff() > 0) * self.signs[:, None]).flatten(1)

    def forward(self, weights: Mapping[str, Tensor], hidden: Tensor, ramps: Tensor) -> Tensor:
        """[members, rows, units] and the encoded rows → [members, rows]."""
        heights = functional.softplus(weights["monotone_steps"].float()) / SEGMENTS
        curves = (ramps.unflatten(2, (-1, SEGMENTS)) * heights[:, None]).sum(3)
        gains = torch.baddbmm(weights["monotone_bias"], hidden, weights["monotone_weight"])
        return (functional.softplus(gains.float()) * curves).sum(2)
