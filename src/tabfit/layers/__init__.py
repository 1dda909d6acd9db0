"""Parts that the networks are built from. They hold NumPy arrays, and need no torch."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np


class Module:
    """Holds arrays and further modules, which it stores by dotted names as `nn.Module` does."""

    persistent: ClassVar[tuple[str, ...]] = ()
    """The attributes that are stored: arrays, or dictionaries of arrays."""

    def state_dict(self) -> dict[str, np.ndarray]:
        state: dict[str, np.ndarray] = {}
        for name, value in vars(self).items():
            if isinstance(value, Module):
                value = value.state_dict()
            elif name not in self.persistent:
                continue
            is_nested = isinstance(value, dict)
            state |= {f"{name}.{k}": v for k, v in value.items()} if is_nested else {name: value}
        return state

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        for name, array in self.state_dict().items():
            array[...] = state[name]


def zeros(*shape: int) -> np.ndarray:
    return np.zeros(shape, dtype=np.float32)
