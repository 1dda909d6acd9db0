"""Which weights each trial keeps, and when it has waited long enough for better ones."""

import torch
from torch import Tensor, nn

from tabfit.settings.schema import ModelSettings
from tabfit.training.plan import Length

# Under a falling learning rate, late weights are better than their lead suggests. So those of the
# first step must have a loss this much lower to be preferred to the last.
EARLY_HANDICAP = 0.1


class Keeper(nn.Module):
    """`weights` is [members, size], and the rest is [trials]. As buffers, checkpoints hold them."""

    weights: Tensor
    step: Tensor
    train_loss: Tensor
    judged_loss: Tensor
    lowest_loss: Tensor
    waited: Tensor

    def __init__(
        self, settings: ModelSettings, length: Length, trials: int, members: int, size: int
    ) -> None:
        super().__init__()
        self._restores_best, self._steps = settings.restore_best, length.steps
        self._patience = settings.patience or len(length.check_steps)
        self._handicap = 0 if settings.schedule == "constant" else EARLY_HANDICAP
        self.register_buffer("weights", torch.zeros(members, size))
        for name in ("train_loss", "judged_loss", "lowest_loss"):
            self.register_buffer(name, torch.full((trials,), torch.inf))
        for name in ("step", "waited"):
            self.register_buffer(name, torch.zeros(trials, dtype=torch.long))

    @property
    def running(self) -> Tensor:
        return self.waited < self._patience

    def offer(
        self, weights: Tensor, step: int, train_loss: Tensor, val_loss: Tensor | None
    ) -> None:
        keep = running = self.running
        if val_loss is not None:
            self.waited = torch.where(running & (val_loss < self.lowest_loss), 0, self.waited + 1)
            self.lowest_loss = torch.fmin(self.lowest_loss, val_loss)
            if self._restores_best:
                # One step for all of a trial's folds: a choice for each would flatter its own rows.
                judged = val_loss * (1 + self._handicap * (1 - step / self._steps))
                keep = running & (judged < self.judged_loss)
                self.judged_loss[keep] = judged[keep]
        members = keep.repeat_interleave(len(weights) // len(keep))
        self.weights[members] = weights[members]
        self.step[keep], self.train_loss[keep] = step, train_loss[keep]
