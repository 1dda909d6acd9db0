"""The MLP's LightningModule."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabfit.settings.schema import MlpSettings
from tabfit.training.module import StackModule

SHARPEN_EVERY = 6
# How far the sharpness can move in a whole training, and how high it may get.
SHARPEN_REACH, SHARPEST = 16.0, 1.5
# Fewer validation rows than this for each value would be overfitted, and their score flattered.
SHARPEN_ROWS = 8


class MlpModule(StackModule):
    settings: MlpSettings
    sharpness_square: Tensor

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.has_masks = self.settings.dropout > 0
        sharpness = self.network.weights.get("sharpness", torch.empty(1, 0))
        rows = min(self.data.val_index.shape[1], *map(len, self.data.val_rows))
        self._sharpens_on = rows if 0 < SHARPEN_ROWS * sharpness[0].numel() <= rows else 0
        self.register_buffer("sharpness_square", torch.zeros(sharpness.shape))

    def on_train_start(self) -> None:
        self._base_decay = self.optimizer.decay.clone()
        self._adapt_decay()

    def masks(self, step: int) -> list[Tensor]:
        """Dropout from each member's own stream, so that its neighbours do not matter."""
        if not (dropout := self.settings.dropout):
            return []
        shape = (self.data.length.batch_size, sum(self.settings.layers))
        streams = (np.random.default_rng([*seed, step, 1]) for seed in self.data.seeds)
        draws = np.stack([stream.random(shape, dtype=np.float32) for stream in streams])
        return [torch.from_numpy(draws >= dropout).to(self.device) / (1 - dropout)]

    def check(self) -> None:
        super().check()
        self._adapt_decay()

    def _adapt_decay(self) -> None:
        """The noisier the target and the fewer the rows, the stronger the weight decay."""
        noise = (self.keeper.lowest_loss / self.loss_of_mean).nan_to_num(posinf=0.1).clamp(max=1)
        scarcity = 1000 / max(500, self.data.dataset.metadata.split.train_rows)
        by_member = noise.repeat_interleave(len(self.data.members))
        extra = self.settings.noise_decay * scarcity * by_member
        self.optimizer.decay.copy_(self._base_decay + extra[:, None])

    def after_step(self, steps_done: int) -> None:
        """Learn on validation rows how much detail each number's curves should have (RMSprop)."""
        if not self._sharpens_on or steps_done % SHARPEN_EVERY:
            return
        length, sharpness = self.data.length, self.weights["sharpness"]
        turn, count = steps_done // SHARPEN_EVERY, min(length.batch_size, self._sharpens_on)
        rows = (np.arange(count) + turn * length.batch_size) % self._sharpens_on
        block = self.data.block(self.data.val_index[:, rows])
        output = self.network.compute(self.network.combine(self.weights), block.encoded)
        slope = self.loss.slope(output.detach(), block.y) * block.weight
        (gradient,) = torch.autograd.grad(output, sharpness, slope)
        self.sharpness_square.lerp_(gradient.square(), max(0.1, 1 / turn))
        size = SHARPEN_REACH * SHARPEN_EVERY / length.steps * self.optimizer.shares[steps_done - 1]
        sharpness.data.addcdiv_(gradient, self.sharpness_square.sqrt() + 1e-12, value=-size)
        sharpness.data.clamp_(max=SHARPEST)
