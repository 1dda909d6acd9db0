"""SGD, Adam, AdamW and Muon for a stack, with a learning rate and a decay for each member."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabfit.networks.stack import Stack, Weights
from tabfit.settings.schema import ModelSettings

MOMENTUM = 0.9
# Three rounds of a quintic that drive a matrix's singular values towards one.
NEWTON_SCHULZ = ((8.2051, -22.9019, 16.4607), (4.0669, -2.8612, 0.5184), (3.3, -2.4, 0.5))
# The root mean square of a Muon update, chosen to match Adam's.
MUON_SIZE = 0.2


def schedule(model: ModelSettings, steps: int) -> np.ndarray:
    """The share of the learning rate at each step."""
    step = np.arange(1, steps + 1)
    left = (steps + 1 - step) / steps
    shape = {
        "constant": np.ones(steps),
        "linear": left,
        "cosine": np.sin(left * np.pi / 2) ** 2,
        "plateau": np.minimum(1, left / 0.6),
    }[model.schedule]
    return np.minimum(shape, step / max(1, model.warmup * steps))


class Rates(NamedTuple):
    """[members, 1] for one step, or [steps, members, 1]. As tensors, a CUDA graph can read them."""

    lr: Tensor
    corrected: Tensor
    """With Adam's correction for the start."""
    averaging: Tensor


class StackOptimizer(torch.optim.Optimizer):
    """All weights live in one [members, size] tensor, so a step is a handful of operations."""

    def __init__(self, network: Stack, models: Sequence[ModelSettings], steps: int) -> None:
        """`models` has each member's settings."""
        self.kind, self._network, rules = models[0].optimizer, network, network.rules
        weights = network.named_weights()
        learnt = [name for name in weights if not rules[name].is_held_out]
        self._matrices = [name for name in learnt if self.kind == "muon" and rules[name].is_matrix]
        self._others = [name for name in learnt if name not in self._matrices]
        self.learnt = self._others + self._matrices
        order = self.learnt + [name for name in weights if name not in learnt]
        self._shapes = {name: weights[name].shape for name in order}
        self.values = torch.cat([weights[name].data.flatten(1) for name in order], dim=1)
        self._views = self.unflatten(self.values)
        for name, view in self._views.items():
            weights[name].data = view
        super().__init__([self.values], {})

        new, sizes = self.values.new_tensor, [self._shapes[name][1:].numel() for name in order]
        size = sum(sizes[: len(self._others)])
        self._plain = self.values[:, :size]
        by_name = new([[rules[name].rate, rules[name].decays] for name in order])
        rate, self._decays = by_name.T.repeat_interleave(new(sizes, dtype=torch.long), dim=1)
        self._rate = None if (rate == 1).all() else rate[:size]
        self.decay = new([[model.weight_decay or 0.0] for model in models])
        self._has_decay = bool(self.decay.any() or getattr(models[0], "noise_decay", 0))
        self._second = 0.95 if self.kind == "muon" else 0.999
        self._averaging = getattr(models[0], "averaging", 0)
        self.state[self.values] = {
            "mean": torch.zeros_like(self._plain),
            "square": torch.zeros_like(self._plain),
            **{name: self.values.new_zeros(self._shapes[name]) for name in self._matrices},
            **({"average": self.values.clone()} if self._averaging else {}),
        }
        self._lr = new([[model.lr] for model in models])
        self._steps, self.shares = steps, schedule(models[0], steps)

    def unflatten(self, values: Tensor) -> Weights:
        parts = values.split([shape[1:].numel() for shape in self._shapes.values()], dim=1)
        return {
            name: part.view(shape)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }

    @property
    def result(self) -> Tensor:
        """The weights to score and keep: a running average of the recent ones, if that is on."""
        return self.state[self.values].get("average", self.values)

    def rates(self, start: int, stop: int) -> Rates:
        step, share = np.arange(start + 1, stop + 1), self.shares[start:stop]
        correction = np.sqrt(1 - self._second**step) / (1 - MOMENTUM**step)
        averaging = np.maximum(1 / max(1, self._averaging * self._steps), 3 / (step + 2))
        table = self.values.new_tensor(np.array([share, share * correction, averaging]))
        plain, corrected, averaged = table[..., None, None]
        return Rates(plain * self._lr, corrected * self._lr, averaged)

    def update(self, gradients: Sequence[Tensor], rates: Rates) -> None:
        """`gradients` are those of `learnt`."""
        values, state, count = self._plain, self.state[self.values], len(self._others)
        gradient = torch.cat([own.flatten(1) for own in gradients[:count]], dim=1)
        if self._has_decay and self.kind in ("sgd", "adam"):
            gradient.addcmul_(values * self._decays[: values.shape[1]], self.decay)
        elif self._has_decay:
            shrinkage = (self.decay * rates.lr).clamp_(max=0.5)
            self.values.addcmul_(self.values * self._decays, shrinkage, value=-1)

        direction, lr = gradient, rates.lr
        if self.kind != "sgd":
            mean = state["mean"].lerp_(gradient, 1 - MOMENTUM)
            square = state["square"].lerp_(gradient.square_(), 1 - self._second)
            direction, lr = square.add(1e-20).rsqrt_().mul_(mean), rates.corrected
        if self._rate is not None:
            direction.mul_(self._rate)
        values.addcmul_(direction, lr, value=-1)

        for name, own in zip(self._matrices, gradients[count:], strict=True):
            ahead = own.lerp(state[name].lerp_(own, 1 - MOMENTUM), MOMENTUM)
            size = MUON_SIZE * max(own.shape[1:]) ** 0.5 * self._network.rules[name].rate
            direction = _orthogonalised(ahead, self._network.dtype)
            self._views[name].addcmul_(direction.float(), rates.lr[..., None], value=-size)
        if self._averaging:
            state["average"].lerp_(self.values, rates.averaging)


def _orthogonalised(gradient: Tensor, dtype: torch.dtype) -> Tensor:
    x = (gradient / (1.03 * gradient.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    is_tall = x.shape[1] > x.shape[2]
    x = x.mT if is_tall else x
    for a, b, c in NEWTON_SCHULZ:
        square = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(square, square, square, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x
