"""The training core that both LightningModules stand on."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from tabfit.networks.stack import Stack
from tabfit.sampling import subsample
from tabfit.settings.schema import Settings
from tabfit.training.data import StackData, Steps
from tabfit.training.keeper import Keeper
from tabfit.training.losses import Loss
from tabfit.training.optimizer import Rates, StackOptimizer
from tabfit.training.replay import Replay

Curves = dict[str, list[tuple[int, float]]]

# Times the loss of predicting zero.
DIVERGED = 1000
# torch sums more than this on several threads, and the result would depend on their number.
SERIAL_ROWS = 32_000


class StackModule(LightningModule):
    """Trains several trials at once, each with the same list of members."""

    has_masks = False
    can_checkpoint = True

    def __init__(
        self, network: Stack, data: StackData, trials: Sequence[Settings], loss: Loss
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network, self.data, self.trials, self.loss = network, data, trials, loss
        self.settings = trials[0].model
        self.curves: list[Curves] = [{} for _ in trials]
        self.has_validation = data.members[0].scores_on is not None
        size = sum(weight[0].numel() for weight in network.parameters())
        self.keeper = Keeper(self.settings, data.length, len(trials), network.members, size)
        self._checked = 0
        y = torch.from_numpy(data.y[subsample(data.train_rows[-1], SERIAL_ROWS)])
        self._loss_of_zero = loss.value(torch.zeros_like(y), y).mean().item() + 1e-6
        self.loss_of_mean = loss.value(y.mean().expand_as(y), y).mean().item() + 1e-6

    def configure_optimizers(self) -> StackOptimizer:
        models = [trial.model for trial in self.trials for _ in self.data.members]
        self.optimizer = StackOptimizer(self.network, models, self.data.length.steps)
        self.weights = self.network.named_weights()
        self._learnt = [self.weights[name] for name in self.optimizer.learnt]
        self._step = Replay(self.step) if self.device.type == "cuda" else self.step
        return self.optimizer

    def training_step(self, steps: Steps) -> None:
        self.take_steps(steps)
        self.data.steps_done = steps.stop
        if steps.stop in self.data.length.check_steps:
            self.check()

    def take_steps(self, steps: Steps) -> None:
        encoded, y, weight = steps.block
        shares = weight / (weight > 0).sum(2, keepdim=True)
        rates = self.optimizer.rates(steps.start, steps.stop)
        inputs = zip(*rates, y, shares, *encoded, strict=True)
        for step, tensors in enumerate(inputs, start=steps.start):
            self._step(*tensors, *self.masks(step))
            self.after_step(step + 1)

    def step(
        self,
        lr: Tensor,
        corrected: Tensor,
        averaging: Tensor,
        y: Tensor,
        shares: Tensor,
        *inputs: Tensor,
    ) -> None:
        """One update of every member. `inputs` are the encoded rows, then any dropout masks."""
        encoded, masks = (inputs[:-1], inputs[-1]) if self.has_masks else (inputs, None)
        output = self.network.compute(self.network.combine(self.weights), encoded, masks)
        slope = self.loss.slope(output.detach(), y).mul_(shares)
        gradients = torch.autograd.grad(output, self._learnt, slope)
        self.optimizer.update(gradients, Rates(lr, corrected, averaging))

    def masks(self, step: int) -> list[Tensor]:
        return []

    def after_step(self, steps_done: int) -> None:
        pass

    def further_curves(self, trial: int) -> dict[str, float]:
        return {}

    @torch.no_grad()
    def check(self) -> None:
        """Measure the losses with the weights at rest, and keep each trial's best weights."""
        step = self._checked = self.data.steps_done
        losses = {"train_loss": self._mean_loss(self.data.train_index)}
        if self.has_validation:
            losses["val_loss"] = self._mean_loss(self.data.val_index)
        were_running = self.keeper.running.nonzero().flatten().tolist()
        self.keeper.offer(self.optimizer.result, step, losses["train_loss"], losses.get("val_loss"))

        unit = self.loss.in_target_units(self.data.target.spread)
        position = step // self.data.length.epoch_steps if self.settings.epochs else step
        values = {name: own.tolist() for name, own in losses.items()}
        for trial in were_running:
            point = {name: own[trial] * unit for name, own in values.items()}
            self._record(trial, position, point | self.further_curves(trial))
        self.trainer.should_stop |= not self.keeper.running.any()

    def _record(self, trial: int, position: int, point: dict[str, float]) -> None:
        point = {name: float(value) for name, value in point.items() if math.isfinite(value)}
        for name, value in point.items():
            self.curves[trial].setdefault(name, []).append((position, value))
        if self.logger:
            self.logger.log_metrics(point, position)

    def _mean_loss(self, index: np.ndarray) -> Tensor:
        """For each trial, over the rows of all its members."""
        combined = self.network.combine(self.optimizer.unflatten(self.optimizer.result))
        total, count = torch.zeros(2, self.network.members, device=self.device)
        for block in self.data.blocks(index, for_training=index is self.data.train_index):
            output = self.network.compute(combined, block.encoded)
            total += (self.loss.value(output, block.y) * block.weight).sum(1)
            count += block.weight.sum(1)
        return total.view(len(self.trials), -1).sum(1) / count.view(len(self.trials), -1).sum(1)

    def on_train_end(self) -> None:
        if self._checked != self.data.steps_done:  # Stopped by `trainer.max_time`.
            self.check()
        self.optimizer.values.copy_(self.keeper.weights)
        # Left to the garbage collector, a CUDA graph could be freed during the next one's capture.
        self._step = self.step

    def diverged(self, trial: int) -> bool:
        """Whether the kept weights are far worse than predicting nothing at all."""
        return not self.keeper.train_loss[trial] <= DIVERGED * self._loss_of_zero

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(curves=self.curves, checked=self._checked)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.curves, self._checked = checkpoint["curves"], checkpoint["checked"]
