"""What the linear and the MLP network share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tabfit.features.features import Features
from tabfit.networks.expansion import Expansion
from tabfit.settings.schema import Init

Weights = dict[str, Tensor]


class Stack(nn.Module):
    """Independent members of one shape. Every stored tensor has one row a member."""

    def __init__(self, features: Features, members: int) -> None:
        super().__init__()
        self.members = members
        self.expansion = Expansion(features, members)
        self.weights = nn.ParameterDict()

    def add(self, name: str, *shape: int) -> None:
        self.weights[name] = nn.Parameter(torch.zeros(self.members, *shape))

    def initialise(self, generators: Sequence[torch.Generator], sample: Tensor) -> None:
        """Draw each member's weights from its own generator. `sample` holds training rows."""
        raise NotImplementedError

    def encode(self, x: Tensor, means: Tensor | None = None) -> Tensor:
        """The part of the network that has no weights, so training does it for many steps at once."""
        return self.expansion(x, means)

    def compute(self, weights: Weights, encoded: Tensor, masks: Tensor | None = None) -> Tensor:
        """[members, rows, width] → [members, rows]."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        """[members or 1, rows, columns] → [members, rows]."""
        return self.compute(self.named_weights(), self.encode(x).expand(self.members, -1, -1))

    def named_weights(self) -> Weights:
        return dict(self.weights.named_parameters())

    @property
    def row_cost(self) -> int:
        """Roughly how many floats one row takes up in one member."""
        return self.expansion.width

    def summary(self) -> str:
        lines = [
            f"{type(self).__name__}: {self.members} member(s), {self.expansion.width} features"
        ]
        for name, weight in self.named_weights().items():
            shape = " × ".join(map(str, weight.shape[1:]))
            lines.append(f"  {name:<12}{shape:>14}{weight[0].numel():>12,}")
        total = sum(weight[0].numel() for weight in self.parameters())
        return "\n".join([*lines, f"  {'per member':<26}{total:>12,}"])


def draw(weight: Tensor, init: Init, fan_in: int, generators: Sequence[torch.Generator]) -> None:
    for member, generator in zip(weight.data, generators, strict=True):
        if init == "uniform":
            member.uniform_(-(fan_in**-0.5), fan_in**-0.5, generator=generator)
        elif init != "zeros":
            member.normal_(0, 1 if init == "normal" else math.sqrt(1 / fan_in), generator=generator)
