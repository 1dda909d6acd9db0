"""`model=forecast`: networks on windows of history, trained on all series at once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tabfit.features.dataset import Dataset
from tabfit.forecasting.windows import SCALINGS
from tabfit.models import Footprint, Layers, Model
from tabfit.networks import Encoded
from tabfit.networks.window import WindowArchitecture, WindowMlp
from tabfit.objectives import Objective
from tabfit.settings.schema import Count, Share
from tabfit.training.callbacks import Curves, Monitors
from tabfit.training.data import EnsembleDataModule, MemberRows
from tabfit.training.initialisation import generator, init_
from tabfit.training.module import EnsembleModule
from tabfit.training.schedule import Member, Schedule
from tabfit.training.trainer import TrainerSettings, run_module, training_conditions
from tabfit.training.window_pool import Examples, WindowPool

# The folds of a pool: windows before the validation period, those within it, and all.
EARLY, VALIDATION, ALL = range(3)
FEWEST_STEPS, MOST_STEPS = 40, 1200
WINDOW_BATCH, INIT_GAIN = 256, 0.7
RIDGE_PENALTY, RIDGE_CELLS = 0.01, 2_000_000


class WindowNetworks(NamedTuple):
    """One trial's networks of one kind."""

    early: WindowMlp
    """The members that did not see the validation period."""
    final: WindowMlp
    curves: Curves
    diverged: bool


class ForecastModule(EnsembleModule):
    """Trains with dropout on the inputs, and some members on a shorter window."""

    input_masks: Tensor

    def __init__(self, *arguments: Any, input_masks: Tensor) -> None:
        super().__init__(*arguments)
        self.averaging = self.settings.averaging
        self.register_buffer("input_masks", input_masks.to(self.compute_dtype), persistent=False)

    def forward(self, encoded: Encoded, masks: Tensor | None = None) -> Tensor:
        # Every step may use the same masks, as it draws other windows for them.
        return super().forward((encoded[0] * self.input_masks,))


class ForecastModel(Model):
    stackable = ("seed", "model.lr", "model.weight_decay")
    fitter = "tabfit.fitting.forecast.fit_forecasts"

    splitter: Literal["rolling"]
    optimizer: Literal["muon", "sgd", "adam", "adamw"]
    layers: Layers
    row_layers: Layers
    dropout: Share
    repeats: Count
    averaging: Share

    def steps(self, dataset: Dataset) -> int:
        suited = np.clip(2 * dataset.split.train_rows**0.5, FEWEST_STEPS, MOST_STEPS)
        return max(1, round(self.effort * suited))

    def footprint(self, dataset: Dataset) -> Footprint:
        return Footprint(SCALINGS * (1 + self.repeats), 50_000_000, 600_000_000)

    def for_rows(self) -> Self:
        """The settings of the row networks, whose examples each hold a single target."""
        changes = {
            "layers": self.row_layers,
            "dropout": self.dropout / 2,
            "weight_decay": 3 * (self.weight_decay or 0),
            "batch_size": 2 * self.windows_a_step,
        }
        return self.model_copy(update=changes)

    @property
    def windows_a_step(self) -> int:
        return self.batch_size if isinstance(self.batch_size, int) else WINDOW_BATCH


def train_networks(
    trials: Sequence[ForecastModel],
    dataset: Dataset,
    folds: Sequence[Examples],
    objective: Objective,
    settings: TrainerSettings,
    monitors: Monitors,
    older_inputs: int = 0,
) -> list[WindowNetworks]:
    """Every second pair of members ignores the first `older_inputs`, which keeps them diverse."""
    model, pool = trials[0], WindowPool(folds)
    members = [Member((EARLY,), VALIDATION, False)] * SCALINGS
    members += [Member((ALL,), None, True)] * SCALINGS * model.repeats
    width, outputs = folds[0].x.shape[2], folds[0].y.shape[2]
    sizes, batch_size = [width, *model.layers, outputs], model.windows_a_step
    network = WindowArchitecture(members=len(members) * len(trials), sizes=sizes).build()
    marks = np.ceil(np.linspace(0, model.steps(dataset), model.checks + 1)[1:]).astype(int)
    schedule = Schedule(batch_size, marks[-1], tuple(np.unique(marks).tolist()), shuffle=True)
    pooled, seeds = replace(dataset, fold=pool.fold), [trial.seed for trial in trials]
    rows, row_floats = MemberRows(pooled, members), network.members * network.row_cost
    data = EnsembleDataModule(pooled, rows, pool, schedule, seeds, row_floats)  # type: ignore[arg-type]

    generators = list(map(generator, data.member_seeds))
    for layer, inputs in enumerate(sizes[:-2]):
        init_(network.weights[f"weight_{layer}"], "scaled", inputs, generators, INIT_GAIN)
    draws = torch.stack([torch.rand(batch_size, width, generator=source) for source in generators])
    masks = (draws >= model.dropout) / (1 - model.dropout)
    is_short = np.arange(network.members) % len(members) // SCALINGS % 2 == 1
    masks[is_short, :, :older_inputs] = 0
    network.weights["weight_0"][is_short, :older_inputs] = 0

    with training_conditions(network.parameter_count * batch_size):
        arguments = (network, trials, objective, data, folds[0].x.dtype)
        module = ForecastModule(*arguments, settings.get("gradient_clip_val"), input_masks=masks)
        logged = run_module(module, settings, monitors)

    def trained(trial: int) -> WindowNetworks:
        numbers = list(range(trial * len(members), (trial + 1) * len(members)))
        early, final = (
            network.select(part, np.empty(0)) for part in (numbers[:SCALINGS], numbers[SCALINGS:])
        )
        return WindowNetworks(early, final, logged | module.curves[trial], module.diverged(trial))

    return list(map(trained, range(len(trials))))


def fit_linear(examples: Examples) -> np.ndarray:
    """[inputs + 1, steps]: ridge regression, reweighted so that a wild window counts little."""
    count = RIDGE_CELLS // examples.x.shape[2]
    x, y = examples.x[0, :count].float(), examples.y[0, :count]
    x = torch.cat([x, torch.ones(len(x), 1)], 1)
    # The second term is a prior, which leaves the Theta forecast as it is where windows are few.
    penalty = (RIDGE_PENALTY * len(x) + x.shape[1]) * torch.eye(x.shape[1])
    weights = torch.zeros(x.shape[1], y.shape[1])
    with training_conditions(step_work=0):  # On one thread, sums come out the same everywhere.
        for _ in range(2):
            trust = 1 / ((x @ weights - y).abs().mean(1, keepdim=True) + 0.2)
            weighted = (x * trust / trust.mean()).T
            weights = torch.linalg.solve(weighted @ x + penalty, weighted @ y)
    return weights.numpy()
