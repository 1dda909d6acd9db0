"""How long each trial trains, and which of its weights it keeps."""

import bisect
import math

import torch
from torch import Tensor, nn

from tabfit.settings.schema import ModelSettings
from tabfit.training.schedule import LEVEL_SHARE, Schedule

# Under a falling learning rate, late weights are better than their lead suggests. So those of the
# first step must have a loss this much lower to be preferred to the last.
EARLY_HANDICAP = 0.1
# An adaptive schedule takes at least this share of the usual steps.
SHORTEST = 0.5
# It grows while the loss falls faster than steps ** -GENTLE, and beyond the cheap steps, -STEEP.
GENTLE, STEEP = 0.01, 0.2
# The fall is measured over the last third of the steps so far.
LOOKBACK = 1.5
# Checks lie at whole steps, which moves a length by up to so many.
ROUNDING = 3


class BestWeights(nn.Module):
    """The weights that each trial keeps, the steps it will take, and how long it has waited.

    `weights` is [members, size], `lowest_by_check` is [checks, trials], and the rest is [trials].
    As buffers, checkpoints hold them.
    """

    weights: Tensor
    step: Tensor
    train_loss: Tensor
    val_loss: Tensor
    lowest_loss: Tensor
    lowest_by_check: Tensor
    waited: Tensor
    length: Tensor
    running: Tensor

    def __init__(
        self, model: ModelSettings, schedule: Schedule, trials: int, shape: tuple[int, int]
    ) -> None:
        super().__init__()
        self._restores_best, self._schedule = model.restore_best, schedule
        checks = len(schedule.check_steps)
        self._patience = model.patience or checks
        self._handicap = 0 if model.schedule == "constant" else EARLY_HANDICAP
        self.register_buffer("weights", torch.zeros(shape))
        for name in ("train_loss", "val_loss", "lowest_loss"):
            self.register_buffer(name, torch.full((trials,), torch.inf))
        self.register_buffer("lowest_by_check", torch.full((checks, trials), torch.inf))
        for name in ("step", "waited"):
            self.register_buffer(name, torch.zeros(trials, dtype=torch.long))
        first = SHORTEST * schedule.usual_steps if schedule.adapts_from else schedule.steps
        self.register_buffer("length", torch.full((trials,), schedule.next_check(first)))
        self.register_buffer("running", torch.ones(trials, dtype=torch.bool))

    def update(
        self, weights: Tensor, step: int, train_loss: Tensor, val_loss: Tensor | None
    ) -> None:
        keep = running = self.running
        if val_loss is not None:
            self.waited = torch.where(val_loss < self.lowest_loss, 0, self.waited + 1)
            self.lowest_loss = torch.fmin(self.lowest_loss, val_loss)
            if self._schedule.adapts_from:
                self._extend(step)
            if self._restores_best:
                # One step for all of a trial's folds: a choice for each would flatter its rows.
                is_better = self._judged(val_loss, step) < self._judged(self.val_loss, self.step)
                keep = running & is_better
                self.val_loss[keep] = val_loss[keep]
        members = keep.repeat_interleave(len(weights) // len(keep))
        self.weights[members] = weights[members]
        self.step[keep], self.train_loss[keep] = step, train_loss[keep]
        self.running = running & (self.waited < self._patience) & (step < self.length)

    def _judged(self, loss: Tensor, step: Tensor | int) -> Tensor:
        return loss * (1 + self._handicap * (1 - step / self.length))

    def _extend(self, step: int) -> None:
        """Where validation still improves, keep the learning rate level until the next check.

        This is the warmup-stable-decay schedule (Hägele et al., 2024), whose length need not be
        known at the start.
        """
        schedule, checks = self._schedule, self._schedule.check_steps
        self.lowest_by_check[bisect.bisect_left(checks, step)] = self.lowest_loss
        earlier = bisect.bisect_right(checks, math.ceil(step / LOOKBACK)) - 1
        wanted = schedule.next_check(schedule.next_check(step + 1) / LEVEL_SHARE - ROUNDING)
        slope = STEEP if wanted > schedule.cheap_steps + ROUNDING else GENTLE
        extends = self.running & (LEVEL_SHARE * (self.length + ROUNDING) >= step)
        if earlier >= 0:
            needed = self.lowest_by_check[earlier] * (step / checks[earlier]) ** -slope
            extends &= self.lowest_loss < needed
        self.length = torch.where(extends, self.length.clamp(min=wanted), self.length)
