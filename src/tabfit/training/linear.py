"""The linear model's LightningModule: Newton steps to the ridge optimum, or gradient steps."""

import re

import torch
from torch import Tensor

from tabfit.networks.linear import Linear
from tabfit.reading.text import unused_name
from tabfit.training.data import Block, Steps
from tabfit.training.module import StackModule
from tabfit.training.ridge import Ridge

PENALTIES = torch.logspace(-3, 5, 33, dtype=torch.float64)
LEAST_SQUARES = 1e-6
MOST_COEFFICIENT_CURVES = 3


class LinearModule(StackModule):
    network: Linear
    _ridge: Ridge | None = None
    penalties: list[float] | None = None

    def take_steps(self, steps: Steps) -> None:
        if self.settings.optimizer != "newton":
            super().take_steps(steps)
            return
        is_wide = max(map(len, self.data.train_rows)) < self.network.expansion.width
        ridge = self._ridge = self._ridge or Ridge(is_wide)
        with torch.no_grad():
            ridge.add(*self._weighted_rows(steps))
            if steps.stop % self.data.length.epoch_steps == 0:
                self._solve(ridge)
                self._ridge = None
        self.can_checkpoint = self._ridge is None

    def _weighted_rows(self, steps: Steps) -> tuple[Tensor, Tensor, Tensor]:
        parts = (*steps.block.encoded, steps.block.y, steps.block.weight)
        inputs, y, weight = (part.transpose(0, 1).flatten(1, 2) for part in parts)
        if steps.start >= self.data.length.epoch_steps:
            # Other losses are squared error reweighted by the last round's errors.
            error = self.network.compute(self.weights, (inputs,)) - y
            error = error.abs().clamp(min=1e-4 * self.data.y_variance**0.5).copysign(error)
            weight = weight * self.loss.slope(error, torch.zeros_like(error)) / error
        return inputs, y, weight

    def _solve(self, ridge: Ridge) -> None:
        penalties = self._candidates().to(self.device)
        weights, biases = ridge.solve(penalties.repeat_interleave(len(self.data.members), dim=0))
        best = self._validate(weights.float(), biases.float())
        self.penalties = penalties.gather(1, best[:, None]).flatten().tolist()
        choice = best.repeat_interleave(len(self.data.members))[:, None, None]
        self.network.weights["weight"].copy_(weights.take_along_dim(choice, dim=2))
        self.network.weights["bias"].copy_(biases.take_along_dim(choice, dim=2))

    def _candidates(self) -> Tensor:
        """[trials, penalties]."""
        candidates = PENALTIES.repeat(len(self.trials), 1)
        for own, trial in zip(candidates, self.trials, strict=True):
            if trial.model.weight_decay is not None:
                own.fill_(trial.model.weight_decay)
            elif not self.has_validation:
                own.fill_(LEAST_SQUARES)
        return candidates

    def _validate(self, weights: Tensor, biases: Tensor) -> Tensor:
        """Each trial's best penalty, by its place among the candidates."""

        def losses(block: Block) -> Tensor:
            output = torch.baddbmm(biases, block.encoded[0], weights)
            return (self.loss.value(output, block.y[..., None]) * block.weight[..., None]).sum(1)

        blocks = self.data.blocks(self.data.padded(self.data.val_rows))
        total = sum(map(losses, blocks), torch.zeros_like(biases[:, 0]))
        return total.view(len(self.trials), -1, len(PENALTIES)).sum(1).argmin(1)

    def get_extra_state(self) -> list[float] | None:
        return self.penalties

    def set_extra_state(self, state: list[float] | None) -> None:
        self.penalties = state

    def further_curves(self, trial: int) -> dict[str, float]:
        if self.network.expansion.width > MOST_COEFFICIENT_CURVES:
            return {}
        predicting = (trial + 1) * len(self.data.members) - 1
        slopes, intercept = self.network.coefficients(self.data.target, predicting)
        return coefficient_metrics(slopes, intercept)


def coefficient_metrics(slopes: dict[str, float], intercept: float) -> dict[str, float]:
    """Under names that MLflow accepts, kept distinct."""
    metrics = {"intercept": intercept}
    for name, slope in slopes.items():
        key = "coefficient/" + re.sub(r"\W+", "_", name, flags=re.ASCII)[:100]
        metrics[unused_name(key, metrics, "_")] = slope
    return metrics
