"""The training core that both LightningModules stand on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from tabfit.networks.stack import Stack
from tabfit.settings.schema import Settings
from tabfit.table.summary import evenly
from tabfit.training.data import StackData, Steps
from tabfit.training.losses import Loss
from tabfit.training.optimizer import StackOptimizer, schedule

Curves = dict[str, list[tuple[int, float]]]

# Losses are measured on at most this many rows a member.
TRAIN_CHECK_ROWS, VAL_CHECK_ROWS = 500, 2000
DIVERGED = 1000


class StackModule(LightningModule):
    """Trains several trials at once, each with the same list of members."""

    best: Tensor
    best_loss: Tensor
    kept_loss: Tensor
    best_step: Tensor
    waited: Tensor

    def __init__(self, network: Stack, data: StackData, trials: Sequence[Settings]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network, self.data, self.trials = network, data, trials
        self.settings = trials[0].model
        self.loss = Loss(self.settings)
        self.curves: list[Curves] = [{} for _ in trials]
        self.scores = torch.tensor([member.scores_on is not None for member in data.members])
        size = sum(weight[0].numel() for weight in network.parameters())
        self.register_buffer("best", torch.zeros(network.members, size))
        self.register_buffer("best_loss", torch.full((len(trials),), torch.inf))
        self.register_buffer("kept_loss", torch.full((len(trials),), torch.inf))
        self.register_buffer("best_step", torch.zeros(len(trials), dtype=torch.long))
        self.register_buffer("waited", torch.zeros(len(trials), dtype=torch.long))
        self._train_index = data.padded([evenly(own, TRAIN_CHECK_ROWS) for own in data.train_rows])
        most = max(VAL_CHECK_ROWS, len(data.val_rows[0]) // 50)
        self._val_index = data.padded([evenly(own, most) for own in data.val_rows])
        self._checked = 0
        errors = torch.from_numpy(-data.y[data.train_rows[-1]])
        self._loss_of_zero = self.loss.value(errors).mean().item() + 1e-6

    def configure_optimizers(self) -> StackOptimizer:
        models = [trial.model for trial in self.trials for _ in self.data.members]
        self.optimizer = StackOptimizer(self.network, models)
        return self.optimizer

    def training_step(self, steps: Steps) -> None:
        self.take_steps(steps)
        self.data.steps_done = steps.stop
        if steps.stop in self.data.length.check_steps:
            self.check()

    def take_steps(self, steps: Steps) -> None:
        length, weights = self.data.length, self.network.named_weights()
        parameters = list(weights.values())
        encoded, y, weight = (part.unflatten(1, (-1, length.batch_size)) for part in steps.block)
        weight = weight / (weight > 0).sum(2, keepdim=True)
        batches = zip(encoded.unbind(1), y.unbind(1), weight.unbind(1), strict=True)
        for step, (inputs, targets, shares) in enumerate(batches, start=steps.start):
            predictions = self.network.compute(weights, inputs, self.masks(step))
            slope = self.loss.slope(predictions.detach() - targets).mul_(shares)
            gradients = torch.autograd.grad(predictions, parameters, slope)
            self.optimizer.update(gradients, step, schedule(self.settings, step, length.steps))

    def masks(self, step: int) -> Tensor | None:
        return None

    @torch.no_grad()
    def check(self) -> None:
        """Measure the losses with the weights at rest, and keep each trial's best weights."""
        step = self._checked = self.data.steps_done
        losses = {"train_loss": self._mean_loss(self._train_index)}
        patience = self.settings.patience or len(self.data.length.check_steps)
        running = self.waited < patience
        keep = running
        if self.scores.any():
            losses["val_loss"] = loss = self._mean_loss(self._val_index)
            # One step for all of a trial's folds: a choice for each would flatter its own rows.
            better = running & (loss < self.best_loss)
            self.best_loss = torch.where(better, loss, self.best_loss)
            self.waited = torch.where(better, 0, self.waited + 1)
            keep = better if self.settings.restore_best else running
        members = keep.repeat_interleave(len(self.data.members))
        self.best[members] = self.optimizer.values[members]
        self.best_step[keep] = step
        self.kept_loss[keep] = losses["train_loss"][keep]

        unit = self.loss.in_target_units(self.data.target.spread)
        position = step // self.data.length.epoch_steps if self.settings.epochs else step
        for trial in running.nonzero().flatten().tolist():
            point = {name: values[trial].item() * unit for name, values in losses.items()}
            self._record(trial, position, point | self.further_curves(trial))
        self.trainer.should_stop |= bool((self.waited >= patience).all())

    @property
    def can_checkpoint(self) -> bool:
        return True

    def further_curves(self, trial: int) -> dict[str, float]:
        return {}

    def _record(self, trial: int, position: int, point: dict[str, float]) -> None:
        point = {name: value for name, value in point.items() if np.isfinite(value)}
        for name, value in point.items():
            self.curves[trial].setdefault(name, []).append((position, value))
        if self.logger:
            self.logger.log_metrics(point, position)

    def _mean_loss(self, index: np.ndarray) -> Tensor:
        """For each trial, over the rows of all its members."""
        weights = self.network.named_weights()
        total, count = torch.zeros(2, self.network.members, device=self.device)
        for block in self.data.blocks(index, for_training=index is self._train_index):
            loss = self.loss.value(self.network.compute(weights, block.encoded) - block.y)
            total += (loss * block.weight).sum(1)
            count += block.weight.sum(1)
        return total.view(len(self.trials), -1).sum(1) / count.view(len(self.trials), -1).sum(1)

    def on_train_end(self) -> None:
        if self._checked != self.data.steps_done:  # Stopped by `trainer.max_time`.
            self.check()
        self.optimizer.values.copy_(self.best)

    def diverged(self, trial: int) -> bool:
        """Whether the kept weights are far worse than predicting nothing at all."""
        return not self.kept_loss[trial] <= DIVERGED * self._loss_of_zero

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["curves"] = self.curves

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.curves, self._checked = checkpoint["curves"], self.data.steps_done
