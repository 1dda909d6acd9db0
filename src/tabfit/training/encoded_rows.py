"""Rows as a network takes them. As many as fit are encoded once, and held on its device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tabfit.features.dataset import Dataset
from tabfit.networks.stack import Stack

# For a processor, where a piece stays in the cache. A GPU takes GPU_FACTOR times as much.
PIECE_FLOATS, HELD_BYTES, GPU_FACTOR = 250_000, 600_000_000, 8
NOT_HELD = -1


class EncodedRows:
    """A row is its entry of each of `arrays`, the slots of its level means, and its encoding."""

    def __init__(self, dataset: Dataset, arrays: Sequence[np.ndarray], network: Stack) -> None:
        self._dataset, self._arrays, self._network = dataset, arrays, network
        self._held: list[Tensor] = []
        self._place = np.empty(0, dtype=np.int32)

    @property
    def device(self) -> torch.device:
        return self._network.expansion.means.device

    @property
    def room(self) -> int:
        return 1 if self.device.type == "cpu" else GPU_FACTOR

    @property
    def most_held(self) -> int:
        row = self._encode(np.arange(1))
        return HELD_BYTES * self.room // sum(part.nbytes for part in row)

    def hold(self, rows: np.ndarray) -> None:
        """In place of those that were held."""
        self.release()
        self._held = self._load(rows)
        self._place = np.full(len(self._dataset.x), NOT_HELD, dtype=np.int32)
        self._place[rows] = np.arange(len(rows))

    def release(self) -> None:
        self._held, self._place = [], np.empty(0, dtype=np.int32)

    def take(self, rows: np.ndarray) -> list[Tensor]:
        if not self._held or (places := self._place[rows]).min() == NOT_HELD:
            return self._load(rows)
        index = torch.from_numpy(places).to(self.device)
        return [part.index_select(0, index) for part in self._held]

    def _load(self, rows: np.ndarray) -> list[Tensor]:
        size = max(64, PIECE_FLOATS * self.room // self._network.expansion.width)
        whole: list[Tensor] = []
        for start in range(0, len(rows), size):
            parts = self._encode(rows[start : start + size])
            whole = whole or [part.new_empty(len(rows), *part.shape[1:]) for part in parts]
            for own, part in zip(whole, parts, strict=True):
                own[start : start + size] = part
        return whole

    def _encode(self, rows: np.ndarray) -> list[Tensor]:
        arrays = (self._dataset.take(rows), *(own[rows] for own in self._arrays))
        raw, *entries = (torch.from_numpy(own).to(self.device) for own in arrays)
        inputs, *rest = self._network.encode(raw)
        return [*entries, self._network.expansion.slots(raw), inputs.to(self._network.dtype), *rest]
