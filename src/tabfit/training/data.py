"""The data module. Lightning gets a block of many steps, for every member, as one batch."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from tabfit.features.dataset import Dataset
from tabfit.features.scaling import Target
from tabfit.networks.stack import Encoded, Stack
from tabfit.sampling import subsample
from tabfit.settings.schema import Settings
from tabfit.training.encoded_rows import EncodedRows
from tabfit.training.level_means import level_means
from tabfit.training.plan import plan_length, plan_members
from tabfit.training.row_stream import PADDING, RowStream, window_rows

BLOCK_FLOATS = 4_000_000
# Losses are measured on about this many rows a member.
TRAIN_CHECK_ROWS, VAL_CHECK_ROWS = 400, 2000


class Block(NamedTuple):
    """Tensors are [members, rows, ...] or [steps, members, rows, ...]. Padding has weight 0."""

    encoded: Encoded
    y: Tensor
    weight: Tensor


class Steps(NamedTuple):
    start: int
    stop: int
    block: Block


class Window(NamedTuple):
    """The steps that draw on one set of rows."""

    first: int
    end: int
    streams: list[RowStream]


class StackData(LightningDataModule):
    """The rows of every member of every trial in a stack."""

    def __init__(self, dataset: Dataset, trials: Sequence[Settings]) -> None:
        super().__init__()
        model, rows = trials[0].model, dataset.train_rows
        self.dataset, self.is_newton = dataset, model.optimizer == "newton"
        self.members = plan_members(dataset.metadata.split, model)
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
        self.train_index = self.padded(
            [subsample(own, TRAIN_CHECK_ROWS) for own in self.train_rows]
        )
        most = max(VAL_CHECK_ROWS, len(self.val_rows[0]) // 50)
        self.val_index = self.padded([subsample(own, most) for own in self.val_rows])

    def _rows_in(self, folds: Sequence[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.dataset.fold, folds)).astype(np.int32)

    def attach(self, network: Stack) -> None:
        self.network = network
        self.encoded = EncodedRows(self.dataset, (self.y, self.weight, self.dataset.fold), network)
        if network.expansion.has_means:
            self._means = level_means(self.dataset, self.y, network.expansion, self.members)
            network.expansion.means[:] = self._means[:, -1].repeat(self.trial_count, 1)

    def train_dataloader(self) -> Iterator[Steps]:
        """Blocks of whole steps that never run past a check or a window."""
        size, start = self.length.batch_size, self.first_step
        for first, end, streams in self._windows():
            for limit in sorted({end, *(own for own in self.length.check_steps if own < end)}):
                while start < limit:
                    stop = min(start + max(1, self.block_rows // size), limit)
                    span = ((start - first) * size, (stop - first) * size)
                    rows = np.array([stream.stretch(*span) for stream in streams])
                    index = rows.reshape(len(streams), -1, size).swapaxes(0, 1).copy()
                    yield Steps(start, stop, self.block(index, for_training=True))
                    start = stop

    def _windows(self) -> Iterator[Window]:
        """A table too large to hold encoded is shuffled a random share at a time."""
        length, count = self.length, len(self.y)
        windows = math.ceil(count / self.encoded.most_held)
        if windows == 1 or not length.shuffle:
            if windows == 1 and not self.is_newton:
                self.encoded.hold(np.arange(count))
            yield Window(0, length.steps, self._streams(self.train_rows))
            return
        checked = np.setdiff1d(np.append(self.train_index, self.val_index), PADDING)
        steps = math.ceil(length.epoch_steps / windows)
        for first in range(self.first_step // steps * steps, length.steps, steps):
            rows = window_rows(self.dataset, windows, first // steps)
            self.encoded.hold(np.concatenate([rows, checked]))
            shares = [rows[np.isin(self.dataset.fold[rows], own.trains_on)] for own in self.members]
            shares = [
                own if len(own) else every
                for own, every in zip(shares, self.train_rows, strict=True)
            ]
            yield Window(first, min(first + steps, length.steps), self._streams(shares, first))

    def _streams(self, rows: Sequence[np.ndarray], *salt: int) -> list[RowStream]:
        """`rows` has those of each member of one trial."""
        length = self.length
        # A Newton step needs every member's epoch to end at the same time.
        padded_to = length.batch_size * (length.epoch_steps if self.is_newton else 1)
        return [
            RowStream(rows[member], (seed, member, *salt) if length.shuffle else None, padded_to)
            for seed, member in self.seeds
        ]

    def transfer_batch_to_device(self, batch: Steps, device: object, dataloader_idx: int) -> Steps:
        return batch  # Blocks are made there.

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self.first_step = self.steps_done = state_dict["step"]

    def state_dict(self) -> dict[str, int]:
        return {"step": self.steps_done}

    def block(self, index: np.ndarray, for_training: bool = False) -> Block:
        """The rows at `index`, [..., members, rows], on the network's device."""
        is_real = index != PADDING
        parts = self.encoded.take(np.where(is_real, index, index.max()).ravel())
        y, weight, fold, slots, inputs, *rest = (part.unflatten(0, index.shape) for part in parts)
        if self.network.expansion.has_means:
            means = self._level_means(slots, fold[..., None].long() if for_training else -1)
            inputs = torch.cat([inputs, means.to(inputs.dtype)], dim=-1)
        return Block((inputs, *rest), y, weight * torch.from_numpy(is_real).to(weight.device))

    def _level_means(self, slots: Tensor, left_out_fold: Tensor | int) -> Tensor:
        self._means = self._means.to(slots.device)
        member = torch.arange(len(self.members), device=slots.device).repeat(self.trial_count)
        return self._means[member[:, None, None], left_out_fold, slots]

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
        row_floats = self.network.members * self.network.row_cost
        return max(64, BLOCK_FLOATS * self.encoded.room // row_floats)
