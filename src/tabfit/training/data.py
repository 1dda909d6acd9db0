"""The data module. Lightning gets a block of many steps, for every member, as one batch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from tabfit.features.dataset import Dataset
from tabfit.features.scaling import Target
from tabfit.networks.stack import Encoded, Stack
from tabfit.settings.schema import Settings
from tabfit.training.level_means import level_means
from tabfit.training.plan import plan_length, plan_members
from tabfit.training.row_stream import PADDING, RowStream

# For a processor. A GPU takes GPU_FACTOR times as much.
BLOCK_FLOATS, RESIDENT_BYTES, GPU_FACTOR = 4_000_000, 600_000_000, 8


class Block(NamedTuple):
    """Tensors are [members, rows, ...] or [steps, members, rows, ...]. Padding has weight 0."""

    encoded: Encoded
    y: Tensor
    weight: Tensor


class Steps(NamedTuple):
    start: int
    stop: int
    block: Block


class StackData(LightningDataModule):
    """The rows of every member of every trial in a stack."""

    def __init__(self, dataset: Dataset, trials: Sequence[Settings]) -> None:
        super().__init__()
        model, rows = trials[0].model, dataset.train_rows
        self.dataset, self.is_newton = dataset, model.optimizer == "newton"
        self.members = plan_members(dataset.about.split, model)
        self.target = Target.fit(dataset.y[rows], trials[0].features.log_target, model.scale_target)
        self.y, self.weight = np.zeros((2, len(dataset.y)), dtype=np.float32)
        self.y[rows] = self.target.encode(dataset.y[rows])
        self.weight[rows] = dataset.weight[rows] / dataset.weight[rows].mean(dtype=np.float64)
        self.y_variance = float(self.y[rows].var()) or 1.0

        distinct = {member.trains_on for member in self.members}
        by_folds = {folds: self._rows_in(folds) for folds in distinct}
        self.train_rows = [by_folds[member.trains_on] for member in self.members]
        self.val_rows = [
            self._rows_in([] if own.scores_on is None else [own.scores_on]) for own in self.members
        ]
        self.length = plan_length(dataset, model, max(map(len, self.train_rows)))
        self.seeds = [(trial.seed, at) for trial in trials for at in range(len(self.members))]
        self.trial_count = len(trials)
        self.first_step = self.steps_done = 0
        self._resident: list[Tensor] = []
        self._resident_on: torch.device | None = None

    def _rows_in(self, folds: Sequence[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.dataset.fold, folds)).astype(np.int32)

    def attach(self, network: Stack) -> None:
        self.network = network
        if network.expansion.has_means:
            self._means = level_means(self.dataset, self.y, network.expansion, self.members)
            network.expansion.means[:] = self._means[:, -1].repeat(self.trial_count, 1)

    def train_dataloader(self) -> Iterator[Steps]:
        """Blocks of whole steps that never run past a check."""
        length, size = self.length, self.length.batch_size
        # A Newton step needs every member's epoch to end at the same time.
        padded_to = size * (length.epoch_steps if self.is_newton else 1)
        streams = [
            RowStream(self.train_rows[seed[1]], seed if length.shuffle else None, padded_to)
            for seed in self.seeds
        ]
        start = self.first_step
        for check in length.check_steps:
            while start < check:
                stop = min(start + max(1, self.block_rows // size), check)
                rows = np.array([stream.stretch(start * size, stop * size) for stream in streams])
                index = rows.reshape(len(streams), -1, size).swapaxes(0, 1).copy()
                yield Steps(start, stop, self.block(index, for_training=True))
                start = stop

    def transfer_batch_to_device(self, batch: Steps, device: object, dataloader_idx: int) -> Steps:
        return batch  # Blocks are made there.

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.first_step = self.steps_done = state_dict["step"]

    def state_dict(self) -> dict[str, int]:
        return {"step": self.steps_done}

    def block(self, index: np.ndarray, for_training: bool = False) -> Block:
        """The rows at `index`, [..., members, rows], on the network's device."""
        positions = torch.from_numpy(index).to(self._device)
        is_real = positions != PADDING
        flat = positions.where(is_real, int(self.train_rows[0][0])).flatten()
        if resident := self._resident_rows():
            parts = [part.index_select(0, flat) for part in resident]
        else:
            parts = self._load(flat.cpu().numpy())
        y, weight, fold, slots, inputs, *rest = (part.unflatten(0, index.shape) for part in parts)
        if self.network.expansion.has_means:
            means = self._level_means(slots, fold[..., None].long() if for_training else -1)
            inputs = torch.cat([inputs, means.to(inputs.dtype)], dim=-1)
        return Block((inputs, *rest), y, weight * is_real)

    def _level_means(self, slots: Tensor, left_out_fold: Tensor | int) -> Tensor:
        self._means = self._means.to(self._device)
        member = torch.arange(len(self.members), device=self._device).repeat(self.trial_count)
        return self._means[member[:, None, None], left_out_fold, slots]

    def _load(self, rows: np.ndarray) -> list[Tensor]:
        """Encoded in pieces that stay in the cache."""
        size = max(64, BLOCK_FLOATS * self._room // 16 // self.network.expansion.width)
        whole: list[Tensor] = []
        for start in range(0, len(rows), size):
            parts = self._encode(rows[start : start + size])
            whole = whole or [part.new_empty(len(rows), *part.shape[1:]) for part in parts]
            for own, part in zip(whole, parts, strict=True):
                own[start : start + size] = part
        return whole

    def _encode(self, rows: np.ndarray) -> list[Tensor]:
        arrays = (own.take(rows, axis=0) for own in (self.y, self.weight, self.dataset.fold))
        y, weight, fold = (torch.from_numpy(own).to(self._device) for own in arrays)
        x = torch.from_numpy(self.dataset.x.take(rows, axis=0)).to(self._device)
        inputs, *rest = self.network.encode(x)
        slots = self.network.expansion.slots(x)
        return [y, weight, fold, slots, inputs.to(self.network.dtype), *rest]

    def _resident_rows(self) -> list[Tensor]:
        """A table that is small enough is encoded once, and stays on the device."""
        if self._resident_on != self._device and not self.is_newton:
            count, row = len(self.y), self._encode(self.train_rows[0][:1])
            fits = count * sum(part.nbytes for part in row) <= RESIDENT_BYTES * self._room
            self._resident = self._load(np.arange(count)) if fits else []
            self._resident_on = self._device
        return self._resident

    def drop_resident_rows(self) -> None:
        self._resident, self._resident_on = [], None

    def padded(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        """One trial's lists of rows as an index for all trials."""
        index = np.full((len(rows), max(map(len, rows))), PADDING, dtype=np.int32)
        for member, own in zip(index, rows, strict=True):
            member[: len(own)] = own
        return np.tile(index, (self.trial_count, 1))

    def blocks(self, index: np.ndarray, for_training: bool = False) -> Iterator[Block]:
        for start in range(0, index.shape[1], self.block_rows):
            yield self.block(index[:, start : start + self.block_rows], for_training)

    @property
    def block_rows(self) -> int:
        return max(64, BLOCK_FLOATS * self._room // (self.network.members * self.network.row_cost))

    @property
    def _device(self) -> torch.device:
        return self.network.expansion.means.device

    @property
    def _room(self) -> int:
        return 1 if self._device.type == "cpu" else GPU_FACTOR
