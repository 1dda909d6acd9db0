"""`model=linear`: ridge regression by Newton steps, or a linear model by gradient steps."""

import math
import re
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tabfit.features.dataset import Dataset
from tabfit.models import BatchedModel, Footprint
from tabfit.networks.linear import Linear, LinearArchitecture
from tabfit.objectives import Objective
from tabfit.reading.text import unused_name
from tabfit.settings.schema import ModelSettings
from tabfit.training.data import Steps
from tabfit.training.encoded_rows import Block
from tabfit.training.initialisation import init_
from tabfit.training.module import EnsembleModule
from tabfit.training.schedule import Member, Schedule, plan_members

PENALTIES = torch.logspace(-3, 5, 33, dtype=torch.float64)
LEAST_SQUARES = 1e-6
NEWTON_ROWS = 8192
# Of coordinate descent on the multipliers of the sign constraints.
CONSTRAINT_SWEEPS = 50
# Few enough to stay in the cache.
PIECE_ROWS = 512
MOST_COEFFICIENT_CURVES = 3
# Fewer rounds of reweighting suffice for a baseline.
RIDGE = {
    "optimizer": "newton",
    "weight_decay": None,
    "effort": 0.3,
    "init": "zeros",
    "bias_init": "zeros",
    "patience": None,
    "epochs": None,
    "restore_best": False,
}


class Spectrum(NamedTuple):
    """Of the centred features. `means` is [members, width + 2, 1], of [features, 1, target]."""

    means: Tensor
    variances: Tensor
    directions: Tensor
    projected: Tensor


class RidgeSolver:
    """Weighted ridge regression for each member, with many penalties from one decomposition.

    It takes rows a block at a time. With fewer rows than features, it solves the dual problem.
    """

    def __init__(self, is_dual: bool) -> None:
        self._is_dual = is_dual
        self._rows: list[Tensor] = []
        self._products: Tensor | None = None

    def add(self, inputs: Tensor, y: Tensor, weight: Tensor) -> None:
        """[members, rows, width], and [members, rows] twice."""
        whole = torch.cat([inputs, torch.stack([torch.ones_like(y), y], dim=2)], dim=2)
        roots = weight.double().sqrt()[..., None]
        for piece, root in zip(whole.split(PIECE_ROWS, 1), roots.split(PIECE_ROWS, 1), strict=True):
            rows = piece.double().mul_(root)
            if self._is_dual:
                self._rows.append(rows)
            elif self._products is None:
                self._products = rows.mT @ rows
            else:
                self._products.baddbmm_(rows.mT, rows)

    def solve(self, penalties: Tensor, signs: dict[int, int]) -> tuple[Tensor, Tensor]:
        """[members, penalties] → weights, [members, width, penalties], and their biases."""
        means, variances, directions, projected = (
            self._dual(torch.cat(self._rows, dim=1))
            if self._products is None
            else self._primal(self._products)
        )
        # Directions without variance, such as the sum of a one-hot block, hold only rounding.
        projected *= variances[..., None] > 1e-13 * variances[:, -1:, None]
        curvature = variances.clamp(min=1e-30)[..., None] + penalties[:, None]
        weights = directions @ (projected / curvature)
        if signs:
            inverse = {at: directions @ (directions[:, at, :, None] / curvature) for at in signs}
            _constrain(weights, inverse, signs)
        return weights, means[:, -1:] - means[:, :-2].mT @ weights

    @staticmethod
    def _primal(products: Tensor) -> Spectrum:
        total = products[:, -2:-1, -2:-1].clone()
        means = products[:, :, -2:-1] / total
        centred = products.baddbmm_(total * means, means.mT, alpha=-1)
        variances, directions = torch.linalg.eigh(centred[:, :-2, :-2])
        return Spectrum(means, variances, directions, directions.mT @ centred[:, :-2, -1:])

    @staticmethod
    def _dual(rows: Tensor) -> Spectrum:
        roots = rows[..., -2:-1].clone()
        means = rows.mT @ roots / (roots.mT @ roots)
        centred = rows.baddbmm_(roots, means.mT, alpha=-1)
        inputs, y = centred[..., :-2], centred[..., -1:]
        variances, mixtures = torch.linalg.eigh(inputs @ inputs.mT)
        # These directions are too long by a factor, and the projections too short by the same.
        return Spectrum(means, variances, inputs.mT @ mixtures, mixtures.mT @ y)


def _constrain(weights: Tensor, inverse: dict[int, Tensor], signs: dict[int, int]) -> None:
    """Move `weights` to the optimum among those with these signs (Hildreth, 1957).

    `inverse` has the constrained features' columns of the inverse Hessian.
    """
    multipliers = {at: torch.zeros_like(weights[:, at]) for at in signs}
    for _ in range(CONSTRAINT_SWEEPS if len(signs) > 1 else 1):
        for at, sign in signs.items():
            change = torch.maximum(-sign * weights[:, at] / inverse[at][:, at], -multipliers[at])
            multipliers[at] += change
            weights += sign * change[:, None] * inverse[at]
    for at, sign in signs.items():
        weights[:, at].mul_(sign).clamp_(min=0).mul_(sign)


class LinearModule(EnsembleModule):
    network: Linear
    _solver: RidgeSolver | None = None
    penalties: list[float] | None = None

    def take_steps(self, steps: Steps) -> None:
        if not self.schedule.is_full_batch:
            super().take_steps(steps)
            return
        is_dual = self.data.rows.most < self.network.encoder.width and not self._directions
        solver = self._solver = self._solver or RidgeSolver(is_dual)
        with torch.no_grad():
            solver.add(*self._weighted_rows(steps))
            if steps.stop % self.schedule.epoch_steps == 0:
                self._solve(solver)
                self._solver = None
        self.can_checkpoint = self._solver is None

    def _weighted_rows(self, steps: Steps) -> tuple[Tensor, Tensor, Tensor]:
        parts = (*steps.block.encoded, steps.block.y, steps.block.weight)
        inputs, y, weight = (part.transpose(0, 1).flatten(1, 2) for part in parts)
        if steps.start < self.schedule.epoch_steps:
            y, curvature = self.objective.first_newton_step(y)
        else:
            y, curvature = self.objective.newton_step(self.forward((inputs,)), y)
        return inputs, y, weight * curvature * self.data.encoded.mean_count

    def after_step(self, steps_done: int) -> None:
        for column, sign in self._directions.items():
            self.weights["weight"].data[:, column].mul_(sign).clamp_(min=0).mul_(sign)

    @cached_property
    def _directions(self) -> dict[int, int]:
        return self.settings.directions(self.data.dataset)

    def _solve(self, solver: RidgeSolver) -> None:
        members, penalties = len(self.data.rows.members), self._candidates().to(self.device)
        weights, biases = solver.solve(
            penalties.repeat_interleave(members, dim=0), self._directions
        )
        best = self._best_candidates(weights.float(), biases.float())
        self.penalties = penalties.gather(1, best[:, None]).flatten().tolist()
        choice = best.repeat_interleave(members)[:, None, None]
        self.weights["weight"].copy_(weights.take_along_dim(choice, dim=2))
        self.weights["bias"].copy_(biases.take_along_dim(choice, dim=2))

    def _candidates(self) -> Tensor:
        """[trials, penalties]. Weights in the thousands move them up by as much."""
        decades = int(math.log10(max(1, self.data.encoded.mean_count)))
        candidates = PENALTIES.repeat(len(self.models), 1) * 10**decades
        for penalties, model in zip(candidates, self.models, strict=True):
            if model.weight_decay is not None:
                penalties.fill_(model.weight_decay)
            elif not self.data.val_index.size:
                penalties.fill_(LEAST_SQUARES)
        return candidates

    def _best_candidates(self, weights: Tensor, biases: Tensor) -> Tensor:
        """Each trial's best penalty on the validation rows, by its place among the candidates."""

        def losses(block: Block) -> Tensor:
            output = torch.baddbmm(biases, block.encoded[0], weights)
            by_row = self.objective.loss(output, block.y[..., None])
            return (by_row * block.weight[..., None]).sum(1)

        blocks = self.data.blocks(self.data.padded(self.data.rows.validation))
        total = sum(map(losses, blocks), torch.zeros_like(biases[:, 0]))
        return total.view(len(self.models), -1, len(PENALTIES)).sum(1).argmin(1)

    def get_extra_state(self) -> list[float] | None:
        return self.penalties

    def set_extra_state(self, state: list[float] | None) -> None:
        self.penalties = state

    def facts(self, trial: int) -> dict[str, float]:
        chosen = {"ridge_penalty": self.penalties[trial]} if self.penalties else {}
        return super().facts(trial) | chosen

    def further_curves(self, trial: int) -> dict[str, float]:
        """The coefficients of a small model, under distinct names that MLflow accepts."""
        if self.network.encoder.width > MOST_COEFFICIENT_CURVES:
            return {}
        predicting = (trial + 1) * len(self.data.rows.members) - 1
        self.update_network()
        slopes, intercept = self.network.coefficients(self.objective, predicting)
        curves = {"intercept": intercept}
        for name, slope in slopes.items():
            key = "coefficient/" + re.sub(r"\W+", "_", name, flags=re.ASCII)[:100]
            curves[unused_name(key, curves, "_")] = slope
        return curves


class LinearModel(BatchedModel):
    module_class = LinearModule
    can_be_monotone = True

    optimizer: Literal["newton", "sgd", "adam", "adamw"]

    @classmethod
    def ridge(cls, beside: ModelSettings) -> Self:
        """Ridge regression with its penalty chosen by validation, as a baseline and for blends."""
        shared = beside.model_dump(include=set(ModelSettings.model_fields))
        return cls.model_validate(shared | RIDGE)

    @property
    def is_ridge(self) -> bool:
        return self.optimizer == "newton" and self.weight_decay is None

    def members(self, dataset: Dataset) -> list[Member]:
        return plan_members(dataset.split, is_bagged=False)

    def architecture(self, dataset: Dataset, members: int) -> LinearArchitecture:
        return LinearArchitecture(members=members)

    def initialise(self, network: Linear, generators: list[torch.Generator], _: np.ndarray) -> None:
        init_(network.weights["weight"], self.init, network.encoder.width, generators)
        init_(network.weights["bias"], self.bias_init, network.encoder.width, generators)

    def plan(self, dataset: Dataset, objective: Objective, member_rows: int) -> Schedule:
        if self.optimizer != "newton":
            return super().plan(dataset, objective, member_rows)
        batch_size = min(member_rows, NEWTON_ROWS)
        epoch_steps = math.ceil(member_rows / batch_size)
        rounds = range(1, 1 + math.ceil(objective.newton_rounds * min(1, self.effort)))
        checks = tuple(epoch_steps * number for number in rounds)
        return Schedule(batch_size, epoch_steps, checks, shuffle=False, is_full_batch=True)

    def footprint(self, dataset: Dataset) -> Footprint:
        members, trial_bytes, shared_bytes = super().footprint(dataset)
        if self.optimizer != "newton":
            return Footprint(members, trial_bytes, shared_bytes)
        width = self.architecture(dataset, 1).build(dataset.features).encoder.width
        products = 32 * members * width * min(dataset.split.train_rows, width)
        return Footprint(members, trial_bytes + products, 0)
