"""What the linear and the MLP network share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tabfit.errors import counted
from tabfit.features.features import Features
from tabfit.networks.expansion import Expansion
from tabfit.settings.schema import Init

Weights = dict[str, Tensor]
# The inputs, [members, rows, width], and whatever else a network derives from rows alone.
Encoded = tuple[Tensor, ...]
Generators = Sequence[torch.Generator]


class Rule(NamedTuple):
    """How a weight is trained."""

    rate: float = 1.0
    """Times the learning rate."""
    decays: bool = False
    is_matrix: bool = False
    is_held_out: bool = False
    """Learnt on validation rows."""


class Stack(nn.Module):
    """Independent members of one shape. Stored tensors have one row a member, unless `shared`."""

    def __init__(self, features: Features, members: int) -> None:
        super().__init__()
        self.members = members
        self.dtype = torch.float32  # Of the matrix products. Training may lower it.
        self.expansion = Expansion(features, members)
        self.weights = nn.ParameterDict()
        self.rules: dict[str, Rule] = {}

    def add(self, name: str, shape: Sequence[int], rule: Rule) -> None:
        self.weights[name] = nn.Parameter(torch.zeros(self.members, *shape))
        self.rules[name] = rule

    def initialise(self, generators: Generators, sample: Tensor) -> None:
        """Draw each member's weights from its own generator. `sample` holds training rows."""
        raise NotImplementedError

    def encode(self, x: Tensor) -> Encoded:
        """[rows, columns] → [rows, ...]. It has no weights, so training does it only once."""
        return (self.expansion(x),)

    def combine(self, weights: Weights) -> Weights:
        """The weights as `compute` uses them. It needs no rows, so predicting does it once."""
        return weights

    def compute(self, combined: Weights, encoded: Encoded, masks: Tensor | None = None) -> Tensor:
        """→ [members, rows]."""
        raise NotImplementedError

    def predict(self, combined: Weights, x: Tensor) -> Tensor:
        """The same rows for every member: [rows, columns] → [members, rows]."""
        inputs, *rest = (part.expand(self.members, -1, -1) for part in self.encode(x))
        if self.expansion.has_means:
            means = self.expansion.means[:, self.expansion.slots(x).T]
            inputs = torch.cat([inputs.mT, means], dim=1).mT
        return self.compute(combined, (inputs, *rest))

    def named_weights(self) -> Weights:
        return dict(self.weights.named_parameters())

    def state_of(self, members: Sequence[int]) -> Weights:
        return {
            name: own if "shared" in name else own[members]
            for name, own in self.state_dict().items()
        }

    @property
    def row_cost(self) -> int:
        """Roughly how many floats one row takes up in one member."""
        return self.expansion.width

    def summary(self) -> str:
        members, width = counted(self.members, "member"), counted(self.expansion.width, "feature")
        lines = [f"{type(self).__name__}: {members}, {width}"]
        for name, weight in self.named_weights().items():
            shape = " × ".join(map(str, weight.shape[1:]))
            lines.append(f"  {name:<12}{shape:>16}{weight[0].numel():>12,}")
        total = sum(weight[0].numel() for weight in self.parameters())
        return "\n".join([*lines, f"  {'per member':<28}{total:>12,}"])


def draw(weight: Tensor, init: Init, fan_in: int, generators: Generators, gain: float = 1) -> None:
    """`gain` applies to `scaled`, whose spread is otherwise 1 / √fan_in."""
    for member, generator in zip(weight.data, generators, strict=True):
        if init == "uniform":
            member.uniform_(-(fan_in**-0.5), fan_in**-0.5, generator=generator)
        elif init != "zeros":
            member.normal_(generator=generator).mul_(1 if init == "normal" else gain * fan_in**-0.5)
