"""SGD, Adam, AdamW and Muon (Jordan et al., 2024), with a rate and a decay for each member."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabfit.networks import ParamGroup, Weights
from tabfit.settings.schema import ModelSettings

MOMENTUM = 0.9
# Three rounds of a quintic that drive a matrix's singular values towards one.
NEWTON_SCHULZ = ((8.2051, -22.9019, 16.4607), (4.0669, -2.8612, 0.5184), (3.3, -2.4, 0.5))
# The root mean square of a Muon update, chosen to match Adam's.
MUON_SIZE = 0.2


class Rates(NamedTuple):
    """[members, 1] for one step, or [steps, members, 1]. As tensors, a CUDA graph can read them."""

    lr: Tensor
    corrected: Tensor
    """With Adam's bias correction."""
    averaging: Tensor


class BatchedOptimizer(torch.optim.Optimizer):
    """All weights live in one [members, size] tensor, so an update is a handful of operations.

    Args:
        models: each member's settings, which differ at most in `lr` and `weight_decay`.
        averaging: the share of the steps that an exponential moving average of the weights spans.
        max_norm: each member's gradient is clipped to this norm.
        dtype: of Muon's matrix products.
    """

    def __init__(
        self,
        weights: Weights,
        groups: Mapping[str, ParamGroup],
        models: Sequence[ModelSettings],
        steps: int,
        averaging: float = 0,
        max_norm: float | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.algorithm = models[0].optimizer
        self._groups, self._max_norm, self._dtype = groups, max_norm, dtype
        learnt = [name for name in weights if not groups[name].is_hyperparameter]
        self._matrices = [n for n in learnt if self.algorithm == "muon" and groups[n].is_matrix]
        self._others = [name for name in learnt if name not in self._matrices]
        self.learnt = self._others + self._matrices
        order = self.learnt + [name for name in weights if name not in learnt]
        self._shapes = {name: weights[name].shape for name in order}
        self.values = torch.cat([weights[name].data.flatten(1) for name in order], dim=1)
        self._views = self.unflatten(self.values)
        for name, view in self._views.items():
            weights[name].data = view
        super().__init__([self.values], {"lr": models[0].lr})

        new, sizes = self.values.new_tensor, [self._shapes[name][1:].numel() for name in order]
        size = sum(sizes[: len(self._others)])
        self._plain = self.values[:, :size]
        by_name = new([[groups[name].lr_factor, groups[name].decays] for name in order])
        factors, self._decays = by_name.T.repeat_interleave(new(sizes, dtype=torch.long), dim=1)
        self._factors = None if (factors == 1).all() else factors[:size]
        self._weight_decay = new([[model.weight_decay or 0.0] for model in models])
        self._decay, self._has_decay = self._weight_decay.clone(), bool(self._weight_decay.any())
        self._beta2 = 0.95 if self.algorithm == "muon" else 0.999
        self._averaging = averaging
        self._epsilon = new(1e-20)  # A float would be wrapped in a tensor at every step.
        self.state[self.values] = {
            "exp_avg": torch.zeros_like(self._plain),
            "exp_avg_sq": torch.zeros_like(self._plain),
            **{name: self.values.new_zeros(self._shapes[name]) for name in self._matrices},
            **({"average": self.values.clone()} if averaging else {}),
        }
        self._lr = new([[model.lr] for model in models])
        self._steps = steps

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """A block of updates is one step to Lightning, so that its counters move."""
        return closure()

    def add_decay(self, extra: Tensor) -> None:
        """Set each member's weight decay to that of its settings plus `extra`."""
        self._decay.copy_(self._weight_decay + extra[:, None])
        self._has_decay = True

    def unflatten(self, values: Tensor) -> Weights:
        parts = values.split([shape[1:].numel() for shape in self._shapes.values()], dim=1)
        return {
            name: part.view(shape)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }

    @property
    def averaged(self) -> Tensor:
        """The weights to score and keep: their moving average, if that is on."""
        return self.state[self.values].get("average", self.values)

    def rates(self, step: np.ndarray, factors: np.ndarray) -> Rates:
        """For steps counted from 1, whose shares of the learning rate are [steps, members]."""
        correction = np.sqrt(1 - self._beta2**step) / (1 - MOMENTUM**step)
        averaging = np.maximum(1 / max(1, self._averaging * self._steps), 3 / (step + 2))
        plain, corrected, averaged = (
            self.values.new_tensor(rate)[..., None]
            for rate in (factors, factors * correction[:, None], averaging[:, None])
        )
        return Rates(plain * self._lr, corrected * self._lr, averaged)

    def update(self, gradients: Sequence[Tensor], rates: Rates) -> None:
        """`gradients` are those of `learnt`."""
        values, state, count = self._plain, self.state[self.values], len(self._others)
        if self._max_norm:
            gradients = _clipped(gradients, self._max_norm)
        gradient = torch.cat([part.flatten(1) for part in gradients[:count]], dim=1)
        if self._has_decay and self.algorithm in ("sgd", "adam"):
            gradient.addcmul_(values * self._decays[: values.shape[1]], self._decay)
        elif self._has_decay:
            shrinkage = (self._decay * rates.lr).clamp_(max=0.5)
            self.values.addcmul_(self.values * self._decays, shrinkage, value=-1)

        direction, lr = gradient, rates.lr
        if self.algorithm != "sgd":
            mean = state["exp_avg"].lerp_(gradient, 1 - MOMENTUM)
            square = state["exp_avg_sq"].lerp_(gradient.square_(), 1 - self._beta2)
            direction, lr = square.add(self._epsilon).rsqrt_().mul_(mean), rates.corrected
        if self._factors is not None:
            direction.mul_(self._factors)
        values.addcmul_(direction, lr, value=-1)

        for name, matrix in zip(self._matrices, gradients[count:], strict=True):
            nesterov = matrix.lerp(state[name].lerp_(matrix, 1 - MOMENTUM), MOMENTUM)
            size = MUON_SIZE * max(matrix.shape[1:]) ** 0.5 * self._groups[name].lr_factor
            direction = orthogonalise(nesterov, self._dtype).float()
            self._views[name].addcmul_(direction, rates.lr[..., None], value=-size)
        if self._averaging:
            state["average"].lerp_(self.values, rates.averaging)


def _clipped(gradients: Sequence[Tensor], max_norm: float) -> list[Tensor]:
    norms = torch.cat([gradient.flatten(1) for gradient in gradients], dim=1).norm(dim=1)
    factors = (max_norm / (norms + 1e-6)).clamp_(max=1)
    return [gradient * factors.view(-1, *[1] * (gradient.dim() - 1)) for gradient in gradients]


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Roughly U Vᵀ of each matrix's singular value decomposition, by Newton-Schulz iteration."""
    x = (matrices / (1.03 * matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    is_tall = x.shape[1] > x.shape[2]
    x = x.mT if is_tall else x
    for a, b, c in NEWTON_SCHULZ:
        square = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(square, square, square, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x
