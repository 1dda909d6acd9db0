"""Losses, each with its slope. The backward pass starts from that, which spares autograd."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tabfit.predictor.intervals import LOG_LIMIT
from tabfit.settings.schema import ModelSettings


@dataclass(frozen=True)
class Loss:
    settings: ModelSettings

    def value(self, output: Tensor, y: Tensor) -> Tensor:
        if self.settings.loss == "mse":
            return (output - y).square()
        slope = self.slope(output, y)
        return slope * (output - y - (slope / 2 if self.settings.loss == "huber" else 0))

    def slope(self, output: Tensor, y: Tensor) -> Tensor:
        error = output - y
        match self.settings.loss:
            case "mse":
                return error.add_(error)
            case "absolute":
                return error.sign_()
            case "huber":
                return error.clamp_(-self.settings.huber_delta, self.settings.huber_delta)
            case _:
                return torch.where(error > 0, 1 - self.settings.quantile, -self.settings.quantile)

    def in_target_units(self, spread: float) -> float:
        return spread**2 if self.settings.loss in ("mse", "huber") else spread


class SpreadLoss(Loss):
    """The Laplace likelihood of an error's size `y`, given the logarithm of its expected size."""

    def value(self, output: Tensor, y: Tensor) -> Tensor:
        return output.clamp(-LOG_LIMIT, LOG_LIMIT) + 2 - self.slope(output, y)

    def slope(self, output: Tensor, y: Tensor) -> Tensor:
        return 1 - y * output.clamp(-LOG_LIMIT, LOG_LIMIT).neg_().exp_()
