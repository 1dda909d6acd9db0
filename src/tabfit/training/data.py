"""The data module. Lightning gets a block of many steps, for every member, as one batch."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from pytorch_lightning import LightningDataModule

from tabfit.features.dataset import Dataset
from tabfit.sampling import subsample
from tabfit.training import encoded_rows
from tabfit.training.encoded_rows import PADDING, Block, EncodedRows
from tabfit.training.schedule import Member, Schedule

BLOCK_FLOATS = 4_000_000
# Losses are measured on about this many rows a member.
TRAIN_CHECK_ROWS, VAL_CHECK_ROWS = 400, 2000
# From a large file, neighbouring rows are read together, up to this size.
RUN_BYTES = 1 << 15


class Steps(NamedTuple):
    start: int
    stop: int
    block: Block


@dataclass(frozen=True)
class Loader:
    """An iterable for Lightning, which starts it anew in each epoch."""

    batches: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.batches()


class Sampler:
    """An endless order of rows. Any stretch can be made again, so training can resume."""

    def __init__(self, rows: np.ndarray, seed: Sequence[int] | None, padded_to: int) -> None:
        """Without a seed the rows come in file order, and an epoch ends with a short batch."""
        self._seed = seed
        padding = 0 if seed else -len(rows) % padded_to
        self._rows = np.pad(rows, (0, padding), constant_values=PADDING) if padding else rows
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


class MemberRows:
    """The rows that each member trains on, and those that it is scored on."""

    def __init__(self, dataset: Dataset, members: Sequence[Member]) -> None:
        by_folds = {folds: dataset.rows_in(folds) for folds in {m.train for m in members}}
        self.members, self.train = members, [by_folds[member.train] for member in members]
        self.validation = [
            dataset.rows_in(() if member.validation is None else (member.validation,))
            for member in members
        ]
        self.most = max(map(len, self.train))
        self.train_checked = [subsample(rows, TRAIN_CHECK_ROWS) for rows in self.train]
        most_checked = max(VAL_CHECK_ROWS, len(self.validation[0]) // 50)
        self.validation_checked = [subsample(rows, most_checked) for rows in self.validation]

    def pool(self, outputs: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The validation rows, each once, and the mean of the members' outputs for them."""
        rows, position = np.unique(np.concatenate(self.validation), return_inverse=True)
        real = [found[: len(at)] for found, at in zip(outputs, self.validation, strict=True)]
        return rows, np.bincount(position, np.concatenate(real)) / np.bincount(position)


class EnsembleDataModule(LightningDataModule):
    """The batches of every member of every trial. `seeds` has one for each trial."""

    def __init__(
        self,
        dataset: Dataset,
        rows: MemberRows,
        encoded: EncodedRows,
        schedule: Schedule,
        seeds: Sequence[int],
        row_floats: int,
    ) -> None:
        super().__init__()
        self.dataset, self.rows, self.encoded, self.schedule = dataset, rows, encoded, schedule
        self.member_seeds = [(seed, at) for seed in seeds for at in range(len(rows.members))]
        self._trials, self._row_floats = len(seeds), row_floats
        self.train_index = self.padded(rows.train_checked)
        self.val_index = self.padded(rows.validation_checked)
        self.steps_done = self._fetched = 0
        self._blocks: Iterator[Steps] | None = None

    def train_dataloader(self) -> Loader:
        return Loader(self._until_next_check)

    def _until_next_check(self) -> Iterator[Steps]:
        # On resuming, Lightning fetches a block and throws it away.
        if self._blocks is None or self._fetched != self.steps_done:
            self._blocks = self._all_steps(self.steps_done)
        for steps in self._blocks:
            self._fetched = steps.stop
            yield steps
            if steps.stop in self.schedule.check_steps:
                return

    def val_dataloader(self) -> list[np.ndarray]:
        return [np.arange(self.val_index.shape[1])] if self.val_index.size else []

    def transfer_batch_to_device(self, batch: Any, device: object, dataloader_idx: int) -> Any:
        return batch  # Blocks are made there.

    def padded(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        """One trial's lists of rows as an index for all trials."""
        index = np.full((len(rows), max(map(len, rows))), PADDING, dtype=np.int32)
        for padded, member_rows in zip(index, rows, strict=True):
            padded[: len(member_rows)] = member_rows
        return np.tile(index, (self._trials, 1))

    def blocks(self, index: np.ndarray, for_training: bool = False) -> Iterator[Block]:
        for start in range(0, index.shape[1], self._block_rows):
            yield self.encoded.block(index[:, start : start + self._block_rows], for_training)

    @property
    def _block_rows(self) -> int:
        return max(64, BLOCK_FLOATS * self.encoded.room // self._row_floats)

    def _all_steps(self, start: int) -> Iterator[Steps]:
        """Blocks of whole steps that never run past a check or a shard."""
        size = self.schedule.batch_size
        for first, end, samplers in self._shards(start):
            for limit in sorted({end, *(at for at in self.schedule.check_steps if at < end)}):
                while start < limit:
                    stop = min(start + max(1, self._block_rows // size), limit)
                    span = ((start - first) * size, (stop - first) * size)
                    rows = np.array([sampler.stretch(*span) for sampler in samplers])
                    index = rows.reshape(len(samplers), -1, size).swapaxes(0, 1).copy()
                    yield Steps(start, stop, self.encoded.block(index, for_training=True))
                    start = stop

    def _shards(self, start: int) -> Iterator[tuple[int, int, list[Sampler]]]:
        """The first and last step on each set of held rows, with its samplers.

        A table too large to hold encoded is shuffled a random shard at a time.
        """
        schedule, fold = self.schedule, self.dataset.fold
        room = encoded_rows.HELD_BYTES * self.encoded.room
        shards = math.ceil(len(fold) / (room // self.encoded.row_bytes))
        if shards == 1 or not schedule.shuffle:
            if shards == 1 and not schedule.is_full_batch:
                self.encoded.hold(np.arange(len(fold)))
            yield 0, schedule.steps, self._samplers(self.rows.train)
            return
        checked = np.setdiff1d(np.append(self.train_index, self.val_index), PADDING)
        steps, members = math.ceil(schedule.epoch_steps / shards), self.rows.members
        for first in range(start // steps * steps, schedule.steps, steps):
            rows = self._shard_rows(shards, first // steps)
            self.encoded.hold(np.concatenate([rows, checked]))
            shares = {f: rows[np.isin(fold[rows], f)] for f in {m.train for m in members}}
            by_member = [
                shares[member.train] if len(shares[member.train]) else every
                for member, every in zip(members, self.rows.train, strict=True)
            ]
            yield first, min(first + steps, schedule.steps), self._samplers(by_member, first)

    def _shard_rows(self, shards: int, number: int) -> np.ndarray:
        """A random share of the training rows. So many shards in turn cover them all."""
        count, run = len(self.dataset.x), max(1, RUN_BYTES // self.dataset.x[0].nbytes)
        epoch, turn = divmod(number, shards)
        starts = np.random.default_rng(epoch).permutation(np.arange(0, count, run))[turn::shards]
        rows = np.add.outer(np.sort(starts), np.arange(run)).ravel()
        rows = rows[rows < count]
        return rows[self.dataset.fold[rows] >= 0].astype(np.int32)

    def _samplers(self, rows: Sequence[np.ndarray], *salt: int) -> list[Sampler]:
        """`rows` has those of each member of one trial."""
        schedule = self.schedule
        # A full-batch solver needs every member's epoch to end at the same time.
        padded_to = schedule.batch_size * (schedule.epoch_steps if schedule.is_full_batch else 1)
        return [
            Sampler(rows[member], (seed, member, *salt) if schedule.shuffle else None, padded_to)
            for seed, member in self.member_seeds
        ]
