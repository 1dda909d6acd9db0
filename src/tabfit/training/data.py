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

# In floats, for a processor. A GPU takes GPU_FACTOR times as many.
BLOCK_FLOATS, RESIDENT_FLOATS, GPU_FACTOR = 4_000_000, 80_000_000, 16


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

        by_folds = {
            folds: self._rows_in(folds) for folds in {own.trains_on for own in self.members}
        }
        self.train_rows = [by_folds[member.trains_on] for member in self.members]
        self.val_rows = [
            self._rows_in([] if own.scores_on is None else [own.scores_on]) for own in self.members
        ]
        self.length = plan_length(dataset, model, max(map(len, self.train_rows)))
        self.seeds = [(trial.seed, at) for trial in trials for at in range(len(self.members))]
        self.trial_count = len(trials)
        self.first_step = self.steps_done = 0

    def _rows_in(self, folds: Sequence[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.dataset.fold, folds)).astype(np.int32)

    def attach(self, network: Stack) -> None:
        self.network = network
        self._resident: tuple[torch.device, list[Tensor]] | None = None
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
                index = [
                    stream.stretch(start * size, stop * size).reshape(-1, size)
                    for stream in streams
                ]
                yield Steps(start, stop, self.block(np.stack(index, axis=1), for_training=True))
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
            self._means = self._means.to(self._device)
            member = torch.arange(len(self.seeds), device=self._device)[:, None, None] % len(
                self.members
            )
            means = self._means[member, fold[..., None].long() if for_training else -1, slots]
            inputs = torch.cat([inputs, means.to(inputs.dtype)], dim=-1)
        return Block((inputs, *rest), y, weight * is_real)

    def _load(self, rows: np.ndarray) -> list[Tensor]:
        arrays = (self.y, self.weight, self.dataset.fold, self.dataset.x)
        y, weight, fold, x = (
            torch.from_numpy(own.take(rows, axis=0)).to(self._device) for own in arrays
        )
        inputs, *rest = self.network.encode(x)
        encoded = (part.contiguous() for part in (inputs.to(self.network.dtype), *rest))
        return [y, weight, fold, self.network.expansion.slots(x), *encoded]

    def _resident_rows(self) -> list[Tensor] | None:
        """A table that is small enough is encoded once, and stays on the device."""
        count, width = len(self.y), self.network.expansion.width
        if self.is_newton or count * width > RESIDENT_FLOATS * self._room:
            return None
        if self._resident is None or self._resident[0] != self._device:
            size = max(1, BLOCK_FLOATS // 8 // width)
            pieces = [
                self._load(np.arange(at, min(at + size, count))) for at in range(0, count, size)
            ]
            self._resident = self._device, [torch.cat(parts) for parts in zip(*pieces, strict=True)]
        return self._resident[1]

    def drop_resident_rows(self) -> None:
        self._resident = None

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
