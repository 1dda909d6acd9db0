"""One pass of a stack through Lightning's Trainer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from tabfit.features.dataset import Dataset
from tabfit.networks.build import build_network
from tabfit.networks.stack import Stack
from tabfit.sampling import subsample
from tabfit.settings.schema import Settings
from tabfit.training.callbacks import Progress, TimedCheckpoint
from tabfit.training.data import StackData
from tabfit.training.linear import LinearModule
from tabfit.training.losses import Loss
from tabfit.training.mlp import MlpModule
from tabfit.training.plan import sized
from tabfit.training.row_stream import PADDING
from tabfit.training.trainer import (
    build_trainer,
    choose_accelerator,
    choose_dtype,
    training_conditions,
)

HELD_OUT_ROWS = 20_000
SAMPLE_CELLS = 4_000_000


@dataclass(frozen=True)
class Watchers:
    logger: Logger | None = None
    advance: Callable[[float], object] | None = None
    checkpoint: Path | None = None


class StackRun:
    """Trains on creation. `held_out` is [trials, val_rows], on the network's scale."""

    def __init__(
        self,
        dataset: Dataset,
        trials: Sequence[Settings],
        watchers: Watchers | None = None,
        loss: type[Loss] = Loss,
    ) -> None:
        settings, watchers = trials[0], watchers or Watchers()
        self.model = sized(settings.model, dataset)
        self.data = data = StackData(dataset, trials)
        network = build_network(dataset.metadata.features, self.model, len(data.seeds))
        step_work = sum(map(torch.numel, network.parameters())) * data.length.batch_size
        accelerator = choose_accelerator(settings.trainer, step_work * data.length.steps)
        if data.is_newton:  # Every pair of features is multiplied; in float64, no job for a GPU.
            step_work *= network.expansion.width
        callbacks: list[Callback] = [Progress(watchers.advance)] if watchers.advance else []
        if checkpoint := watchers.checkpoint:
            callbacks.append(TimedCheckpoint(checkpoint, settings.trainer["checkpoint_seconds"]))

        with training_conditions(step_work):
            data.attach(network)
            most = SAMPLE_CELLS // network.expansion.width
            sample = dataset.take(subsample(dataset.train_rows, most))
            network.initialise([_generator(seed) for seed in data.seeds], torch.from_numpy(sample))
            network.dtype = choose_dtype(settings, accelerator)
            kind = LinearModule if self.model.kind == "linear" else MlpModule
            self.module = kind(network, data, trials, loss(self.model))
            trainer = build_trainer(settings.trainer, accelerator, callbacks, watchers.logger)
            resume_from = checkpoint if checkpoint and checkpoint.exists() else None
            trainer.fit(self.module, datamodule=data, ckpt_path=resume_from, weights_only=True)
            network.to(trainer.strategy.root_device)  # Lightning has moved it off the device.
            self.val_rows, self.held_out = self._held_out_predictions(network)
            network.cpu()
            data.encoded.release()

    def network(self, trial: int) -> Stack:
        """The members of a trial that predict, as a float32 network of their own."""
        members = self.data.members
        first = trial * len(members)
        predicting = [first + at for at, member in enumerate(members) if member.predicts]
        network = build_network(self.data.dataset.metadata.features, self.model, len(predicting))
        network.load_state_dict(self.module.network.state_of(predicting))
        return network

    @torch.no_grad()
    def _held_out_predictions(self, network: Stack) -> tuple[np.ndarray, np.ndarray]:
        data = self.data
        index = data.padded([subsample(rows, HELD_OUT_ROWS) for rows in data.val_rows])
        if not index.size:
            return np.empty(0, dtype=int), np.empty((data.trial_count, 0))
        combined = network.combine(network.named_weights())
        pieces = [network.compute(combined, block.encoded) for block in data.blocks(index)]
        outputs = torch.cat(pieces, dim=1)
        own = index[: len(data.members)]
        by_trial = outputs.cpu().numpy().reshape(data.trial_count, *own.shape)[:, own != PADDING]
        # With repeats, several members score on one row.
        rows, position = np.unique(own[own != PADDING], return_inverse=True)
        sums = np.array([np.bincount(position, trial) for trial in by_trial])
        return rows, sums / np.bincount(position)


def _generator(seed: Sequence[int]) -> torch.Generator:
    return torch.Generator().manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
