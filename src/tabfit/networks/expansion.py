"""The front of every network: category codes become one-hot columns and level means."""

import numpy as np
import torch
from torch import Tensor, nn

from tabfit.features.features import Features


class Expansion(nn.Module):
    """A network's inputs are [scaled numbers | signals and flags | one-hot | level means].

    One-hot columns are centred, so an unknown level is all zeros and stands for the average of
    the known ones. Level means come from the target, so each member has its own.
    """

    owner: Tensor
    level: Tensor
    share: Tensor
    gain: Tensor
    large: Tensor
    offset: Tensor
    means: Tensor

    def __init__(self, features: Features, members: int) -> None:
        super().__init__()
        self.numeric = len(features.inputs)
        columns = list(enumerate(features.vocabularies, start=self.numeric))
        hot = [(at, code, own) for at, own in columns for code in range(len(own.shares))]
        large = [(at, own) for at, own in columns if own.has_level_means]
        self.names = [
            *(own.name for own in features.inputs),
            *(f"{own.column} = {own.labels[code]}" for _, code, own in hot),
            *(f"{own.column}: mean target" for _, own in large),
        ]

        share = torch.tensor([own.shares[code] for _, code, own in hot])
        # Each large category has a slot for unknown levels before those of its codes.
        slots = np.cumsum([0, *(len(own.keys) + 1 for _, own in large)])
        constants = {
            "owner": torch.tensor([at for at, _, _ in hot], dtype=torch.long),
            "level": torch.tensor([float(code) for _, code, _ in hot]),
            "share": share,
            "gain": (share * (1 - share)).rsqrt() if features.standardise_one_hot else share**0,
            "large": torch.tensor([at for at, _ in large], dtype=torch.long),
            "offset": torch.from_numpy(slots[:-1] + 1),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)
        self.register_buffer("means", torch.zeros(members, int(slots[-1])))
        self.has_means = bool(large)

    @property
    def width(self) -> int:
        return len(self.names)

    def forward(self, x: Tensor) -> Tensor:
        """All but the level means: [rows, columns] → [rows, width less those]."""
        if self.numeric == x.shape[1]:
            return x
        # Column by column in memory, where picking columns is a plain copy.
        columns = x.T.contiguous()
        codes = columns.index_select(0, self.owner)
        known = (codes + 1).clamp_(max=1).mul_(self.gain[:, None])
        one_hot = codes.eq_(self.level[:, None]).sub_(self.share[:, None]).mul_(known)
        return torch.cat([columns[: self.numeric], one_hot]).T

    def slots(self, x: Tensor) -> Tensor:
        """Where each row's level means are: [rows, columns] → [rows, large categories]."""
        return x.index_select(1, self.large).long() + self.offset
