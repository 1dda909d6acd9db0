"""Losses of an error (prediction minus target), each with its slope."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tabfit.settings.schema import ModelSettings


@dataclass(frozen=True)
class Loss:
    """Training starts its backward pass from `slope`, which spares autograd a third of a step."""

    settings: ModelSettings

    def value(self, error: Tensor) -> Tensor:
        if self.settings.loss == "mse":
            return error.square()
        if self.settings.loss == "huber":
            slope = self.slope(error)
            return slope * (error - slope / 2)
        return error * self.slope(error)

    def slope(self, error: Tensor) -> Tensor:
        match self.settings.loss:
            case "mse":
                return error + error
            case "absolute":
                return error.sign()
            case "huber":
                return error.clamp(-self.settings.huber_delta, self.settings.huber_delta)
            case "quantile":
                return torch.where(error > 0, 1 - self.settings.quantile, -self.settings.quantile)

    def in_target_units(self, spread: float) -> float:
        return spread**2 if self.settings.loss in ("mse", "huber") else spread
