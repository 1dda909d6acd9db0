"""The first weights of each member, drawn from a random stream that it shares with no other."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch

Init = Literal["uniform", "normal", "scaled", "zeros"]


def generator(seed: Sequence[int]) -> torch.Generator:
    return torch.Generator().manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))


def init_(
    weight: np.ndarray,
    init: Init,
    fan_in: int,
    generators: Sequence[torch.Generator],
    gain: float = 1,
) -> None:
    """Fill each member's weight. `gain` applies to `scaled`, whose spread is else 1 / √fan_in."""
    for member, source in zip(torch.from_numpy(weight), generators, strict=True):
        if init == "uniform":
            member.uniform_(-(fan_in**-0.5), fan_in**-0.5, generator=source)
        elif init != "zeros":
            member.normal_(generator=source).mul_(1 if init == "normal" else gain * fan_in**-0.5)
