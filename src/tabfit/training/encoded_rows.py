"""Rows as a network takes them: encoded once, with each member's out-of-fold target encoding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabfit.features.dataset import Dataset
from tabfit.layers.categories import CategoricalEncoder
from tabfit.networks import BatchedEnsemble, Encoded
from tabfit.objectives import Objective
from tabfit.training.schedule import Member

PADDING, NOT_HELD = -1, -1
# For a processor, where a piece stays in the cache. A GPU takes GPU_FACTOR times as much.
PIECE_FLOATS, HELD_BYTES, GPU_FACTOR = 250_000, 600_000_000, 8
# A level's mean is pulled to the overall mean as if by this many further rows.
PRIOR_ROWS = 5.0


class Block(NamedTuple):
    """Tensors are [members, rows, ...] or [steps, members, rows, ...]. Padding has weight 0."""

    encoded: Encoded
    y: Tensor
    weight: Tensor


class EncodedRows:
    """A dataset's training rows for a list of members. As many as fit are held on the device."""

    def __init__(
        self,
        dataset: Dataset,
        objective: Objective,
        network: BatchedEnsemble,
        members: Sequence[Member],
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._dataset, self._network, self._dtype = dataset, network, dtype
        rows = dataset.train_rows
        weight = dataset.rate_weights(rows, objective.exposure_power)
        self.mean_count = float(weight.mean())
        self.y, self.weight = np.zeros((2, len(dataset.y)), dtype=np.float32)
        self.y[rows] = objective.encode_target(dataset.rates(rows))
        self.weight[rows] = weight / self.mean_count
        folds = [member.train for member in members] + [tuple(range(dataset.split.folds))]
        tables = target_encodings(dataset, self.y[rows], weight, network.encoder, folds)
        self._tables, self.final_encoding = tables[:-1], tables[-1, -1].numpy()
        self.device = torch.device("cpu")
        self._held: list[Tensor] = []
        self._position = np.empty(0, dtype=np.int32)

    @property
    def room(self) -> int:
        return 1 if self.device.type == "cpu" else GPU_FACTOR

    @property
    def row_bytes(self) -> int:
        return sum(part.nbytes for part in self._encode(np.arange(1)))

    def hold(self, rows: np.ndarray) -> None:
        """In place of those that were held."""
        self.release()
        self._held = self._load(rows)
        self._position = np.full(len(self.y), NOT_HELD, dtype=np.int32)
        self._position[rows] = np.arange(len(rows))

    def release(self) -> None:
        self._held, self._position = [], np.empty(0, dtype=np.int32)

    def block(self, index: np.ndarray, for_training: bool = False) -> Block:
        """The rows at `index`, which is [..., members of all trials, rows]."""
        is_real = index != PADDING
        parts = self._take(np.where(is_real, index, index.max()).ravel())
        y, weight, fold, slots, inputs, *rest = (part.unflatten(0, index.shape) for part in parts)
        if self._network.encoder.has_target_encoding:
            self._tables = self._tables.to(self.device)
            member = torch.arange(index.shape[-2], device=self.device) % len(self._tables)
            left_out = fold[..., None].long() if for_training else -1
            encodings = self._tables[member[:, None, None], left_out, slots]
            inputs = torch.cat([inputs, encodings.to(inputs.dtype)], dim=-1)
        return Block((inputs, *rest), y, weight * torch.from_numpy(is_real).to(self.device))

    def _take(self, rows: np.ndarray) -> list[Tensor]:
        if not self._held or (positions := self._position[rows]).min() == NOT_HELD:
            return self._load(rows)
        index = torch.from_numpy(positions).to(self.device)
        return [part.index_select(0, index) for part in self._held]

    def _load(self, rows: np.ndarray) -> list[Tensor]:
        size = max(64, PIECE_FLOATS * self.room // self._network.encoder.width)
        wholes: list[Tensor] = []
        for start in range(0, len(rows), size):
            parts = self._encode(rows[start : start + size])
            wholes = wholes or [part.new_empty(len(rows), *part.shape[1:]) for part in parts]
            for whole, part in zip(wholes, parts, strict=True):
                whole[start : start + size] = part
        return wholes

    def _encode(self, rows: np.ndarray) -> list[Tensor]:
        x, network = self._dataset.take(rows), self._network
        entries = (self.y[rows], self.weight[rows], self._dataset.fold[rows])
        inputs, *rest = map(torch.from_numpy, network.encode(x))
        front = map(torch.from_numpy, (*entries, network.encoder.slots(x)))
        return [part.to(self.device) for part in (*front, inputs.to(self._dtype), *rest)]


def target_encodings(
    dataset: Dataset,
    y: np.ndarray,
    weight: np.ndarray,
    encoder: CategoricalEncoder,
    folds: Sequence[tuple[int, ...]],
) -> Tensor:
    """Each level's smoothed mean target (Micci-Barreca, 2001), cross-fitted over the training rows.

    The result is [len(folds), all folds + 1, slots]: from each set of folds less each one fold,
    and last from the whole set. So no row's encoding comes from its own target.
    """
    count, size = dataset.split.folds + 1, encoder.target_encoding.shape[1]
    if not size:
        return torch.zeros(len(folds), count, 0)
    rows = dataset.train_rows
    fold, weighted = dataset.fold[rows].astype(np.int64), weight * y
    fold_sums, fold_weights = (np.bincount(fold, values, count) for values in (weighted, weight))
    sums, weights = np.zeros((2, count, size))
    for column, offset in zip(encoder.encoded_columns.tolist(), encoder.offsets, strict=True):
        codes = dataset.take_column(rows, column).astype(np.int64)
        known = codes >= 0
        cell = (fold * size + codes + int(offset))[known]
        sums += np.bincount(cell, weighted[known], sums.size).reshape(sums.shape)
        weights += np.bincount(cell, weight[known], sums.size).reshape(sums.shape)

    tables = []
    for used in folds:
        uses = np.zeros((count, count))
        uses[:, used] = 1
        np.fill_diagonal(uses, 0)
        overall = (uses @ fold_sums / np.maximum(uses @ fold_weights, 1e-30))[:, None]
        tables.append((uses @ sums - overall * (uses @ weights)) / (uses @ weights + PRIOR_ROWS))
    return torch.tensor(np.array(tables), dtype=torch.float32)
