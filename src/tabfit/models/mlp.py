"""`model=mlp`: one small network for each fold, averaged."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from tabfit.features.dataset import Dataset
from tabfit.models import BatchedModel, Layers
from tabfit.networks.mlp import Activation, Mlp, MlpArchitecture
from tabfit.objectives import Objective
from tabfit.settings.schema import Count, NonNegative, Share
from tabfit.training.initialisation import init_
from tabfit.training.module import EnsembleModule
from tabfit.training.schedule import Member, Schedule, plan_members, plan_schedule
from tabfit.training.trainer import TrainerSettings, compute_dtype

SHARPEN_EVERY = 6
# How far the sharpness can move in a whole training, and how high it may get.
SHARPEN_REACH, SHARPEST = 16.0, 1.5
# Fewer validation rows than this for each value would be overfitted, and their score flattered.
SHARPEN_ROWS = 8
# The weight decay rises faster than the share of the variance that is noise.
NOISE_CURVATURE = 4


class MlpModule(EnsembleModule):
    sharpness_square: Tensor

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.averaging, self.has_masks = self.settings.averaging, self.settings.dropout > 0
        sharpness = self.params.get("sharpness", torch.empty(1, 0))
        rows = min(map(len, self.data.rows.validation_checked))
        self._sharpens_on = rows if 0 < SHARPEN_ROWS * sharpness[0].numel() <= rows else 0
        self.register_buffer("sharpness_square", torch.zeros(sharpness.shape))

    def on_train_epoch_start(self) -> None:
        """The noisier the target and the fewer the rows, the stronger the weight decay."""
        if self.settings.noise_decay:
            noise = (self.best.lowest_loss / self.loss_of_mean).nan_to_num(posinf=0.1).clamp(max=1)
            scarcity = 1000 / max(500, self.data.dataset.split.train_rows)
            if not self.data.dataset.split.is_forecast:  # There, a drift would pass for noise.
                noise *= 1 + NOISE_CURVATURE * noise**2
            by_member = noise.repeat_interleave(len(self.data.rows.members))
            self.optimizer.add_decay(self.settings.noise_decay * scarcity * by_member)

    def masks(self, step: int) -> list[Tensor]:
        """Dropout from each member's random stream, so that its neighbours do not matter."""
        if not self.has_masks:
            return []
        dropout = self.settings.dropout
        shape = self.schedule.batch_size, sum(self.settings.layers)
        streams = (np.random.default_rng([*seed, step, 1]) for seed in self.data.member_seeds)
        draws = np.stack([stream.random(shape, dtype=np.float32) for stream in streams])
        return [torch.from_numpy(draws >= dropout).to(self.device) / (1 - dropout)]

    def after_step(self, steps_done: int) -> None:
        """Learn on validation rows how much detail each embedding should have, by RMSprop."""
        if not self._sharpens_on or steps_done % SHARPEN_EVERY:
            return
        batch_size, sharpness = self.schedule.batch_size, self.weights["sharpness"]
        turn, count = steps_done // SHARPEN_EVERY, min(batch_size, self._sharpens_on)
        rows = (np.arange(count) + turn * batch_size) % self._sharpens_on
        block = self.data.encoded.block(self.data.val_index[:, rows])
        output = self.forward(block.encoded)
        by_output = self.objective.gradient(output.detach(), block.y) * block.weight
        (gradient,) = torch.autograd.grad(output, sharpness, by_output)
        self.sharpness_square.lerp_(gradient.square(), max(0.1, 1 / turn))
        lr = SHARPEN_REACH * SHARPEN_EVERY / self.schedule.usual_steps
        gradient *= gradient.new_tensor(self.lr_factors(np.array([steps_done]))).view(-1, 1, 1, 1)
        sharpness.data.addcdiv_(gradient, self.sharpness_square.sqrt() + 1e-12, value=-lr)
        sharpness.data.clamp_(max=SHARPEST)


class MlpModel(BatchedModel):
    module_class = MlpModule
    can_be_monotone = True

    optimizer: Literal["muon", "sgd", "adam", "adamw"]
    layers: Layers
    activation: Activation
    dropout: Share
    residual: bool
    channels: Annotated[int, Field(ge=0)]
    knots: Literal[4, 8, 16, 32, 64, 128, 256, 512] | None
    repeats: Count
    averaging: Share
    noise_decay: NonNegative
    adaptive_steps: bool = False

    def members(self, dataset: Dataset) -> list[Member]:
        return plan_members(dataset.split, is_bagged=True, repeats=self.repeats)

    def plan(self, dataset: Dataset, objective: Objective, member_rows: int) -> Schedule:
        # Only a level rate can be prolonged, and only members that are validated can say how far.
        can_adapt = self.schedule == "plateau" and all(
            member.validation is not None for member in self.members(dataset)
        )
        return plan_schedule(dataset, self, member_rows, self.adaptive_steps and can_adapt)

    def architecture(self, dataset: Dataset, members: int) -> MlpArchitecture:
        shape = self.model_dump(include={"layers", "activation", "residual", "channels"})
        return MlpArchitecture(
            members=members,
            knots=self.knots or self._knots(dataset),
            monotone=self.directions(dataset),
            **shape,
        )

    def _knots(self, dataset: Dataset) -> int:
        """Fewer for few rows, many columns, or a forecast."""
        knots = 128
        if dataset.features.number_count > 24:
            knots = 32
        elif dataset.split.train_rows < 3000 or dataset.split.is_forecast:
            knots = 64
        return knots * (2 if self.effort >= 2 else 1)

    def initialise(
        self, network: Mlp, generators: list[torch.Generator], sample: np.ndarray
    ) -> None:
        gains = [0.4, *[1] * (len(self.layers) - 1), 0]
        for layer, (inputs, gain) in enumerate(zip(network.sizes, gains, strict=False)):
            init_(network.weights[f"weight_{layer}"], self.init, inputs, generators, gain)
            init_(network.weights[f"bias_{layer}"], self.bias_init, inputs, generators)

        def uniform(*shape: int) -> np.ndarray:
            return np.stack([torch.rand(shape, generator=source) for source in generators])

        network.adapt(sample, uniform)

    def precision(self, trainer: TrainerSettings) -> torch.dtype:
        # Without embeddings it may see unscaled values, for which bfloat16 has too few digits.
        return compute_dtype(trainer, tolerates_bfloat16=self.channels > 0)
