"""The MLP's LightningModule."""

import numpy as np
import torch
from torch import Tensor

from tabfit.settings.schema import MlpSettings
from tabfit.training.module import StackModule


class MlpModule(StackModule):
    settings: MlpSettings

    def masks(self, step: int) -> Tensor | None:
        """Dropout from each member's own stream, so that its neighbours in the stack do not matter."""
        if not (dropout := self.settings.dropout):
            return None
        shape = (self.data.length.batch_size, sum(self.settings.layers))
        streams = (np.random.default_rng([*seed, step, 1]) for seed in self.data.seeds)
        draws = np.stack([stream.random(shape, dtype=np.float32) for stream in streams])
        return torch.from_numpy(draws >= dropout).to(self.device) / (1 - dropout)
