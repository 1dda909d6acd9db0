"""The front of every network: category codes become one-hot columns and level means."""

import numpy as np
import torch
from torch import Tensor, nn

from tabfit.features.features import Features


class Expansion(nn.Module):
    """[members or 1, rows, columns] → [members or 1, rows, width].

    The result is [level means | scaled numbers | signals and flags | one-hot]. One-hot columns
    are centred, so an unknown level is all zeros and stands for the average of the known ones.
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
            *(f"{own.column}: mean target" for _, own in large),
            *(own.name for own in features.inputs),
            *(f"{own.column} = {own.keys[code] or '(missing)'}" for _, code, own in hot),
        ]
        self.numbers = len(large) + features.number_count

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

    @property
    def width(self) -> int:
        return len(self.names)

    def slots(self, x: Tensor) -> Tensor:
        """Where each row's level means are: [..., columns] → [..., large categories]."""
        return x.index_select(-1, self.large).long() + self.offset

    def forward(self, x: Tensor, means: Tensor | None = None) -> Tensor:
        """Training passes each row's `means`, computed without that row's fold."""
        if not len(self.owner):
            return x
        codes = x.index_select(-1, self.owner)
        one_hot = codes.eq(self.level).float().sub_(self.share).mul_(self.gain).mul_(codes >= 0)
        parts = [x[..., : self.numeric], one_hot]
        if len(self.large):
            if means is None:
                slots = self.slots(x).expand(len(self.means), -1, -1)
                means = self.means.gather(1, slots.flatten(1)).view(slots.shape)
            parts = [means, *(part.expand(len(means), -1, -1) for part in parts)]
        return torch.cat(parts, dim=-1)
