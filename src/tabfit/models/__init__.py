"""The model protocol: given folds and an objective, train a network and predict out of fold.

Each other file in this package is one kind, which a `_target_` in conf/model/ names. Its class
holds the `model.*` settings, and Hydra's `instantiate` builds it.
"""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from hydra.utils import instantiate
from pydantic import ConfigDict, Field

from tabfit.errors import TabfitError
from tabfit.features.dataset import Dataset
from tabfit.networks import Architecture, BatchedEnsemble
from tabfit.objectives import Objective
from tabfit.sampling import subsample
from tabfit.settings.schema import Count, ModelSettings, OneOrMany, Settings, validated
from tabfit.training import encoded_rows
from tabfit.training.callbacks import Curves, Monitors
from tabfit.training.data import EnsembleDataModule, MemberRows
from tabfit.training.encoded_rows import EncodedRows
from tabfit.training.initialisation import Init, generator
from tabfit.training.module import EnsembleModule
from tabfit.training.schedule import Member, Schedule, plan_schedule
from tabfit.training.trainer import TrainerSettings, run_module, training_conditions
from tabfit.user_code import user_code

Layers = Annotated[list[Count], OneOrMany, Field(min_length=1)]
# Of the training rows, so many cells initialise what depends on the data.
SAMPLE_CELLS = 4_000_000
# Weights, gradients, two moving averages, the best weights and a temporary.
WEIGHT_COPIES = 6


class Fitted(NamedTuple):
    """One trial's trained network, and what training found out."""

    network: BatchedEnsemble
    val_rows: np.ndarray
    out_of_fold: np.ndarray
    """Raw outputs for `val_rows`, each by members that did not train on its row."""
    curves: Curves
    facts: dict[str, float]
    diverged: bool = False


class Footprint(NamedTuple):
    members: int
    trial_bytes: int
    shared_bytes: int
    """Needed once, however many trials are stacked."""


class Model(ModelSettings):
    """One kind of model with its hyperparameters."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    stackable: ClassVar[tuple[str, ...]] = ()
    """Trials that differ in no other settings can be given to `fit` together."""
    fitter: ClassVar[str | None] = None
    """For a model that does not predict row by row, what takes the place of `fit_trials`."""
    can_be_monotone: ClassVar[bool] = False

    seed: int = 0
    blend: bool = False
    """Whether ridge regression is mixed in, and the result held to the training range."""

    @classmethod
    def fit(
        cls,
        trials: Sequence[Self],
        dataset: Dataset,
        objective: Objective,
        trainer: TrainerSettings,
        monitors: Monitors,
    ) -> list[Fitted]:
        raise NotImplementedError

    def directions(self, dataset: Dataset) -> dict[int, int]:
        """The monotone columns of the matrix, each with 1 for up or -1 for down."""
        if self.monotone and not self.can_be_monotone:
            raise TabfitError(f"model.monotone cannot be made to hold for model={self.name}.")
        return dataset.features.directions(self.monotone)

    @property
    def is_ridge(self) -> bool:
        """Whether it is the linear baseline itself, which then needs no second training."""
        return False

    def footprint(self, dataset: Dataset) -> Footprint:
        return Footprint(1, 1, 0)


def build_model(settings: Settings) -> Model:
    values = settings.model.model_dump() | {"seed": settings.seed}
    with user_code("model._target_ cannot be imported"):
        build = instantiate({"_target_": values.pop("_target_"), "_partial_": True})
    return validated(build.func, values, "model.")


class BatchedModel(Model):
    """A model whose folds, and the trials of a sweep, all train as one batched ensemble."""

    stackable = ("seed", "model.lr", "model.weight_decay")
    module_class: ClassVar[type[EnsembleModule]]

    init: Init
    bias_init: Init

    def members(self, dataset: Dataset) -> list[Member]:
        raise NotImplementedError

    def architecture(self, dataset: Dataset, members: int) -> Architecture:
        raise NotImplementedError

    def initialise(
        self, network: Any, generators: list[torch.Generator], sample: np.ndarray
    ) -> None:
        """Draw each member's weights from its generator. `sample` holds training rows."""
        raise NotImplementedError

    def plan(self, dataset: Dataset, objective: Objective, member_rows: int) -> Schedule:
        return plan_schedule(dataset, self, member_rows)

    def precision(self, trainer: TrainerSettings) -> torch.dtype:
        return torch.float32

    @classmethod
    def fit(
        cls,
        trials: Sequence[Self],
        dataset: Dataset,
        objective: Objective,
        trainer: TrainerSettings,
        monitors: Monitors,
    ) -> list[Fitted]:
        return train_ensemble(trials, dataset, objective, trainer, monitors)

    def footprint(self, dataset: Dataset) -> Footprint:
        members, rows = len(self.members(dataset)), dataset.split.train_rows
        network = self.architecture(dataset, 1).build(dataset.features)
        floats = WEIGHT_COPIES * network.parameter_count + rows
        floats += 3 * plan_schedule(dataset, self, rows).batch_size * network.row_cost
        held = 4 * len(dataset.x) * (network.encoder.width + dataset.features.number_count)
        return Footprint(members, 4 * members * floats, min(held, encoded_rows.HELD_BYTES))


def train_ensemble(
    trials: Sequence[BatchedModel],
    dataset: Dataset,
    objective: Objective,
    settings: TrainerSettings,
    monitors: Monitors,
) -> list[Fitted]:
    """Train every member of every trial as one network, in one pass through Lightning."""
    model, seeds = trials[0], [trial.seed for trial in trials]
    rows = MemberRows(dataset, members := model.members(dataset))
    schedule, precision = model.plan(dataset, objective, rows.most), model.precision(settings)
    network = model.architecture(dataset, len(members) * len(trials)).build(dataset.features)
    step_work = network.parameter_count * schedule.batch_size
    if schedule.is_full_batch:  # Every pair of features is multiplied.
        step_work *= network.encoder.width

    with training_conditions(step_work):
        encoded = EncodedRows(dataset, objective, network, members, precision)
        row_floats = network.members * network.row_cost
        data = EnsembleDataModule(dataset, rows, encoded, schedule, seeds, row_floats)
        sample = dataset.take(subsample(dataset.train_rows, SAMPLE_CELLS // network.encoder.width))
        model.initialise(network, list(map(generator, data.member_seeds)), sample)
        clip = settings.get("gradient_clip_val")
        module = model.module_class(network, trials, objective, data, precision, clip)
        logged = run_module(module, settings, monitors)
        outputs = module.out_of_fold()
        encoded.release()

    results = []
    for trial, first in enumerate(range(0, network.members, len(members))):
        predicting = [first + at for at, member in enumerate(members) if member.predicts]
        val_rows, out_of_fold = rows.pool(list(outputs[first : first + len(members)]))
        results.append(
            Fitted(
                network.select(predicting, encoded.final_encoding),
                val_rows,
                out_of_fold,
                logged | module.curves[trial],
                module.facts(trial),
                module.diverged(trial) or not np.isfinite(out_of_fold).all(),
            )
        )
    return results
