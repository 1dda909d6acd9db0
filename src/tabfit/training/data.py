"""The data module. Lightning gets a block of many steps, for every member, as one batch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from tabfit.features.dataset import Dataset
from tabfit.features.scaling import Target
from tabfit.networks.stack import Stack
from tabfit.settings.schema import Settings
from tabfit.training.level_means import level_means
from tabfit.training.plan import plan_length, plan_members

BLOCK_FLOATS = 2_000_000
PADDING = -1


class Block(NamedTuple):
    """Tensors are [members, rows, ...]. A row of weight 0 is padding."""

    encoded: Tensor
    y: Tensor
    weight: Tensor


class Steps(NamedTuple):
    start: int
    stop: int
    block: Block


class RowStream:
    """One member's endless order of rows. Any stretch can be made again, so training can resume."""

    def __init__(self, rows: np.ndarray, seed: Sequence[int] | None, padded_to: int) -> None:
        self._seed = seed
        self._rows = rows
        if seed is None:  # In file order, an epoch ends with a short batch.
            self._rows = np.pad(rows, (0, -len(rows) % padded_to), constant_values=PADDING)
        self._epoch, self._order = -1, self._rows

    def stretch(self, start: int, stop: int) -> np.ndarray:
        size = len(self._rows)
        if self._seed is None:
            return self._rows[np.arange(start, stop) % size]
        pieces = []
        for epoch in range(start // size, (stop - 1) // size + 1):
            if epoch != self._epoch:
                random = np.random.default_rng([*self._seed, epoch])
                self._epoch, self._order = epoch, random.permutation(self._rows)
            pieces.append(self._order[max(start - epoch * size, 0) : stop - epoch * size])
        return np.concatenate(pieces)


class StackData(LightningDataModule):
    """The rows of every member of every trial in a stack."""

    def __init__(self, dataset: Dataset, trials: Sequence[Settings]) -> None:
        super().__init__()
        model, rows = trials[0].model, dataset.train_rows
        self.dataset, self.is_newton = dataset, model.optimizer == "newton"
        self.members = plan_members(dataset.about.split, model)
        self.target = Target.fit(dataset.y[rows], trials[0].features.log_target, model.scale_target)
        y = np.zeros(len(dataset.y), dtype=np.float32)
        y[rows] = self.target.encode(dataset.y[rows])
        self.y, self.weight_unit = y, float(dataset.weight[rows].mean(dtype=np.float64))

        self.y_spread = float(y[rows].std()) or 1.0
        by_folds = {member.trains_on: self._rows_in(member.trains_on) for member in self.members}
        self.train_rows = [by_folds[member.trains_on] for member in self.members]
        self.val_rows = [
            self._rows_in(() if member.scores_on is None else (member.scores_on,))
            for member in self.members
        ]
        self.length = plan_length(max(map(len, self.train_rows)), model)
        self.seeds = [(trial.seed, at) for trial in trials for at in range(len(self.members))]
        self.trial_count = len(trials)
        self.first_step = self.steps_done = 0

    def _rows_in(self, folds: tuple[int, ...]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.dataset.fold, folds)).astype(np.int32)

    def attach(self, network: Stack) -> None:
        self.network = network
        self._means = None
        if len(network.expansion.large):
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
                index = np.stack([stream.stretch(start * size, stop * size) for stream in streams])
                yield Steps(start, stop, self.block(index, for_training=True))
                start = stop

    def transfer_batch_to_device(self, batch: Steps, device: object, dataloader_idx: int) -> Steps:
        return batch  # Blocks are made there.

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.first_step = self.steps_done = state_dict["step"]

    def state_dict(self) -> dict[str, int]:
        return {"step": self.steps_done}

    def block(self, index: np.ndarray, for_training: bool) -> Block:
        """The rows at `index`, [members, rows], encoded on the network's device."""
        device = self.network.expansion.means.device
        safe = np.where(index == PADDING, self.train_rows[0][0], index)
        x = torch.from_numpy(self.dataset.x.take(safe, axis=0)).to(device)
        weight = self.dataset.weight[safe] * (index != PADDING) / np.float32(self.weight_unit)
        means = None
        if self._means is not None and for_training:
            member = torch.arange(len(index))[:, None, None] % len(self.members)
            fold = torch.from_numpy(self.dataset.fold[safe]).long()[:, :, None]
            means = self._means[member, fold, self.network.expansion.slots(x).cpu()].to(device)
        y, weight = (torch.from_numpy(array).to(device) for array in (self.y[safe], weight))
        return Block(self.network.encode(x, means), y, weight)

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
        return max(64, BLOCK_FLOATS // (self.network.members * self.network.row_cost))
