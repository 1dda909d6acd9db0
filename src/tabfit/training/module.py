"""The LightningModule that the built-in models share."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

import tabfit.training.functional  # noqa: F401  It lets the networks take tensors.
from tabfit.networks import BatchedEnsemble, Encoded, Weights
from tabfit.objectives import Objective
from tabfit.sampling import subsample
from tabfit.training.callbacks import Curves
from tabfit.training.cuda_graph import GraphedStep
from tabfit.training.data import EnsembleDataModule, Steps
from tabfit.training.optimizer import BatchedOptimizer, Rates
from tabfit.training.schedule import lr_factors
from tabfit.training.stopping import BestWeights

# A trial has diverged at this many times the loss of predicting zero.
DIVERGED = 1000
# torch sums more than this on several threads, and the result would depend on their number.
SERIAL_ROWS = 32_000


class EnsembleModule(LightningModule):
    """Trains several trials at once, each with the same list of members.

    A batch is a block of many steps, which `training_step` takes by hand. An epoch is the stretch
    between two checks of the losses.
    """

    averaging = 0.0
    has_masks = False
    can_checkpoint = True

    def __init__(
        self,
        network: BatchedEnsemble,
        models: Sequence[Any],
        objective: Objective,
        data: EnsembleDataModule,
        precision: torch.dtype,
        gradient_clip_val: float | None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network, self.models, self.objective, self.data = network, models, objective, data
        self.settings, self.schedule = models[0], data.schedule
        self.compute_dtype, self._gradient_clip_val = precision, gradient_clip_val
        self.curves: list[Curves] = [{} for _ in models]
        self._losses: dict[str, Tensor] = {}
        self.params = nn.ParameterDict(
            [(name, torch.tensor(weight)) for name, weight in network.weights.items()]
        )
        shape = (network.members, network.parameter_count // network.members)
        self.best = BestWeights(self.settings, self.schedule, len(models), shape)
        y = torch.from_numpy(data.encoded.y[subsample(data.rows.train[-1], SERIAL_ROWS)])
        self._loss_of_zero = objective.loss(torch.zeros_like(y), y).mean().item() + 1e-6
        of_mean = objective.loss(y.mean().expand_as(y), y).mean().item() + 1e-6
        # Under a deviance's log link, the raw output that predicts the mean is zero.
        self.loss_of_mean = min(of_mean, self._loss_of_zero)

    def configure_optimizers(self) -> BatchedOptimizer:
        self.data.encoded.device = self.device
        self.weights: Weights = dict(self.params.named_parameters())
        self._constants = {
            name: torch.from_numpy(array).to(self.device)
            for name, array in self.network.constants.items()
        }
        self.optimizer = BatchedOptimizer(
            self.weights,
            self.network.param_groups,
            [model for model in self.models for _ in self.data.rows.members],
            self.schedule.usual_steps,
            self.averaging,
            self._gradient_clip_val,
            self.compute_dtype,
        )
        self._show_lr()
        self._learnt = [self.weights[name] for name in self.optimizer.learnt]
        self._step = GraphedStep(self.step) if self.device.type == "cuda" else self.step
        return self.optimizer

    def forward(self, encoded: Encoded, masks: Tensor | None = None) -> Tensor:
        """Raw outputs, [members, rows]."""
        return self.network.forward(self._effective(self.weights), encoded, masks)

    @torch.no_grad()
    def out_of_fold(self) -> np.ndarray:
        """[members, padded rows]."""
        weights = self._effective(self.weights)
        blocks = self.data.blocks(self.data.padded(self.data.rows.validation))
        pieces = [self.network.forward(weights, block.encoded).cpu() for block in blocks]
        return torch.cat([torch.empty(self.network.members, 0), *pieces], dim=1).numpy()

    def update_network(self) -> None:
        """Copy the weights into the network's arrays."""
        for name, array in self.network.weights.items():
            array[...] = self.weights[name].numpy(force=True)

    def _effective(self, weights: Weights) -> Weights:
        dtype = None if self.compute_dtype == torch.float32 else self.compute_dtype
        return self.network.effective_weights(weights | self._constants, dtype)

    def training_step(self, steps: Steps) -> None:
        self.optimizers().step(lambda: self.take_steps(steps))  # type: ignore[union-attr]
        self.data.steps_done = steps.stop
        self._show_lr()
        if steps.stop in self.schedule.check_steps:
            self._measure("train_loss", self.data.train_index)

    def take_steps(self, steps: Steps) -> None:
        encoded, y, weight = steps.block
        shares = weight / (weight > 0).sum(2, keepdim=True)
        step_numbers = np.arange(steps.start, steps.stop) + 1
        rates = self.optimizer.rates(step_numbers, self.lr_factors(step_numbers))
        with _without_collection():
            batches = zip(*rates, y, shares, *encoded, strict=True)
            for step, tensors in enumerate(batches, start=steps.start):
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
        output = self.forward(inputs[:-1], inputs[-1]) if self.has_masks else self.forward(inputs)
        gradient = self.objective.gradient(output.detach(), y).mul_(shares)
        gradients = torch.autograd.grad(output, self._learnt, gradient)
        self.optimizer.update(gradients, Rates(lr, corrected, averaging))

    def validation_step(self, _: np.ndarray) -> None:
        self._measure("val_loss", self.data.val_index)

    def on_train_epoch_end(self) -> None:
        if "train_loss" not in self._losses:  # A callback stopped it between two checks.
            self._measure("train_loss", self.data.train_index)
        losses, self._losses = self._losses, {}
        were_running = self.best.running.nonzero().flatten().tolist()
        self.best.update(
            self.optimizer.averaged, self.steps_done, losses["train_loss"], losses.get("val_loss")
        )
        for trial in were_running:
            point = {
                name: loss[trial].item() * self.objective.loss_unit for name, loss in losses.items()
            }
            for name, value in (point | self.further_curves(trial)).items():
                if math.isfinite(value):
                    self.curves[trial].setdefault(name, []).append((self.position, float(value)))
        self.trainer.should_stop |= not self.best.running.any()

    def on_train_end(self) -> None:
        self.optimizer.values.copy_(self.best.weights)
        self.update_network()
        # Left to the garbage collector, a CUDA graph could be freed during the next one's capture.
        self._step = self.step

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(curves=self.curves, steps_done=self.steps_done)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.curves, self.data.steps_done = checkpoint["curves"], checkpoint["steps_done"]
        # The data module resumes within the epoch; Lightning would skip or repeat a block.
        del checkpoint["loops"]
        epochs: Any = self.trainer.fit_loop.epoch_progress.current
        epochs.processed = epochs.completed = checkpoint["epoch"]

    @property
    def steps_done(self) -> int:
        return self.data.steps_done

    @property
    def position(self) -> int:
        """On the curves: in epochs over the rows if those were asked for, else in steps."""
        return self.steps_done // (self.schedule.epoch_steps if self.settings.epochs else 1)

    @property
    def progress(self) -> float:
        return self.steps_done / int(self.best.length.max())

    def lr_factors(self, steps: np.ndarray) -> np.ndarray:
        """[steps, members]: the share of its learning rate that each member has."""
        lengths = self.best.length.cpu().numpy().repeat(self.network.members // len(self.models))
        return lr_factors(self.settings, steps[:, None], lengths, self.schedule.usual_steps)

    def diverged(self, trial: int) -> bool:
        """Whether the kept weights are far worse than predicting nothing at all."""
        return not self.best.train_loss[trial] <= DIVERGED * self._loss_of_zero

    def facts(self, trial: int) -> dict[str, float]:
        return {"steps": self.best.length[trial].item(), "best_step": self.best.step[trial].item()}

    def masks(self, step: int) -> list[Tensor]:
        return []

    def after_step(self, steps_done: int) -> None:
        pass

    def further_curves(self, trial: int) -> dict[str, float]:
        return {}

    def _show_lr(self) -> None:
        """Put the rate of the next step where callbacks look for it."""
        step = min(self.steps_done + 1, int(self.best.length[0]))
        factor = self.lr_factors(np.array([step]))[0, 0]
        self.optimizer.param_groups[0]["lr"] = self.settings.lr * float(factor)

    @torch.no_grad()
    def _measure(self, name: str, index: np.ndarray) -> None:
        """Each trial's mean loss with the weights at rest, over the rows of all its members."""
        weights = self._effective(self.optimizer.unflatten(self.optimizer.averaged))
        sums = torch.zeros(2, self.network.members, device=self.device)
        for block in self.data.blocks(index, for_training=index is self.data.train_index):
            output = self.network.forward(weights, block.encoded)
            sums[0] += (self.objective.loss(output, block.y) * block.weight).sum(1)
            sums[1] += block.weight.sum(1)
        total, count = sums.view(2, len(self.models), -1).sum(2)
        self._losses[name] = loss = total / count
        self.log(
            name, loss.mean() * self.objective.loss_unit, on_step=False, on_epoch=True, batch_size=1
        )


@contextmanager
def _without_collection() -> Iterator[None]:
    """A block's many small tensors hold no cycles, but would set off a search of the whole heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
