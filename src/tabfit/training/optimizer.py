"""SGD, Adam, AdamW and Muon for a stack, with a learning rate and a decay for each member."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tabfit.networks.stack import Stack
from tabfit.settings.schema import ModelSettings


def schedule(model: ModelSettings, step: int, steps: int) -> float:
    """The share of the learning rate at a step, counted from 0."""
    warm = model.warmup * steps
    if step + 1 < warm:
        return (step + 1) / warm
    left = min(1.0, (steps - step) / (steps - warm))
    return {"constant": 1.0, "linear": left, "cosine": math.sin(left * math.pi / 2) ** 2}[
        model.schedule
    ]


class StackOptimizer(torch.optim.Optimizer):
    """All weights live in one [members, size] tensor, so a step is a handful of operations."""

    def __init__(self, network: Stack, models: Sequence[ModelSettings]) -> None:
        """`models` has each member's settings."""
        weights = network.named_weights()
        self.values = torch.cat([weight.data.flatten(1) for weight in weights.values()], dim=1)
        super().__init__([self.values], {})
        sizes = [weight[0].numel() for weight in weights.values()]
        for weight, part in zip(weights.values(), self.values.split(sizes, dim=1), strict=True):
            weight.data = part.view(weight.shape)
        self.kind = models[0].optimizer
        new = self.values.new_tensor
        self.lr = new([[model.lr] for model in models])
        decays = torch.cat(
            [
                new(float(name.startswith("weight"))).expand(size)
                for name, size in zip(weights, sizes, strict=True)
            ]
        )
        self.decay = new([[model.weight_decay or 0.0] for model in models]) * decays
        self.has_decay = bool(self.decay.any())
        self.betas = (0.9, 0.999)
        self.state[self.values] = {
            "mean": torch.zeros_like(self.values),
            "square": torch.zeros_like(self.values),
        }

    def update(self, gradients: Sequence[Tensor], step: int, share: float) -> None:
        values, state = self.values, self.state[self.values]
        gradient = torch.cat([own.flatten(1) for own in gradients], dim=1)
        if self.has_decay:
            if self.kind in ("sgd", "adam"):
                gradient.addcmul_(values, self.decay)
            else:
                values.addcmul_(values, self.decay * self.lr, value=-share)
        if self.kind == "sgd":
            values.addcmul_(gradient, self.lr, value=-share)
            return
        first, second = self.betas
        mean = state["mean"].lerp_(gradient, 1 - first)
        square = state["square"].lerp_(gradient.square_(), 1 - second)
        correction = math.sqrt(1 - second ** (step + 1)) / (1 - first ** (step + 1))
        values.addcmul_(square.add(1e-18).rsqrt_().mul_(mean), self.lr, value=-share * correction)
