"""From arrays and settings to trained predictors."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tabfit.errors import TabfitError
from tabfit.features.dataset import Dataset
from tabfit.predictor.predictor import Predictor
from tabfit.predictor.spec import ModelSpec, Part
from tabfit.settings.schema import LinearSettings, MlpSettings, ModelSettings, Settings
from tabfit.training.calibration import calibrate
from tabfit.training.module import Curves
from tabfit.training.stack_run import StackRun, Watchers
from tabfit.training.trainer import check_trainer_settings

# Trials that differ in nothing else can share a stack.
STACKABLE = ("seed", "model.lr", "model.weight_decay")
RIDGE = {"kind": "linear", "optimizer": "newton", "weight_decay": None, "loss": "mse"}


class Diverged(TabfitError):
    pass


@dataclass
class Fit:
    predictor: Predictor
    curves: Curves
    facts: dict[str, float]
    val_rows: np.ndarray
    val_predictions: np.ndarray
    """Out of fold: each by members that did not train on its row."""


def fit(dataset: Dataset, settings: Settings, watchers: Watchers | None = None) -> Fit:
    (result,) = Fitting(dataset, [settings], watchers).results()
    if isinstance(result, Diverged):
        raise result
    return result


class Fitting:
    """Trains trials that differ only in STACKABLE settings."""

    def __init__(
        self, dataset: Dataset, trials: Sequence[Settings], watchers: Watchers | None = None
    ) -> None:
        check_trainer_settings(trials[0].trainer)
        started = time.perf_counter()
        self._dataset, self._trials = dataset, trials
        self._run = StackRun(dataset, trials, watchers)
        self._seconds = (time.perf_counter() - started) / len(trials)

    def results(self) -> list[Fit | Diverged]:
        """One that diverges fails alone."""
        return [self._result(trial) for trial in range(len(self._trials))]

    def baseline(self) -> Fit:
        """Ridge regression on the same features and folds, without intervals."""
        ridge = self._ridge
        predictor = self._predictor(ridge, 0, self._trials[0])
        predictions = _unbiased(predictor, ridge, ridge.held_out[0])
        return Fit(predictor, {}, {}, ridge.val_rows, predictions)

    @cached_property
    def _ridge(self) -> StackRun:
        settings = self._trials[0]
        shared = settings.model.model_dump(include=set(ModelSettings.model_fields))
        model = LinearSettings.model_validate(shared | RIDGE)
        if model == settings.model:
            return self._run
        trial = settings.model_copy(update={"model": model, "trainer": settings.helper_trainer()})
        return StackRun(self._dataset, [trial])

    def _predictor(self, run: StackRun, trial: int, settings: Settings) -> Predictor:
        about, network = self._dataset.metadata, run.network(trial)
        y = run.data.y[self._dataset.fold >= 0]
        recipe = ModelSpec(
            table_schema=about.table_schema,
            features=about.features,
            profiles=about.profiles,
            target=run.data.target.model_copy(),
            target_range=(float(y.min()), float(y.max())),
            parts={"main": Part(model=run.model, members=network.members)},
            level=settings.intervals.level,
        )
        return Predictor(recipe, {"main": network})

    def _result(self, trial: int) -> Fit | Diverged:
        run, settings = self._run, self._trials[trial]
        model, held_out = settings.model, run.held_out[trial]
        if run.module.diverged(trial) or not np.isfinite(held_out).all():
            return Diverged(
                f"Training diverged at model.lr={model.lr:g}. Lower it, or scale the features."
            )
        predictor = self._predictor(run, trial, settings)
        predictor.spec.parts["main"].model = run.model.model_copy(
            update={"lr": model.lr, "weight_decay": model.weight_decay}
        )
        facts = {"steps": run.data.length.steps, "best_step": run.module.keeper.step[trial].item()}
        if penalties := getattr(run.module, "penalties", None):
            facts["ridge_penalty"] = penalties[trial]
        if isinstance(model, MlpSettings) and model.blend and len(held_out):
            held_out = self._blend(predictor, held_out)
            facts["linear_share"] = predictor.spec.linear_share
        predictions = _unbiased(predictor, run, held_out)
        if len(held_out):
            calibrate(predictor, run.data, run.val_rows, held_out, settings)
        facts["train_seconds"] = self._seconds
        return Fit(predictor, run.module.curves[trial], facts, run.val_rows, predictions)

    def _blend(self, predictor: Predictor, held_out: np.ndarray) -> np.ndarray:
        """Mix in as much of the ridge model as the out-of-fold errors call for."""
        recipe, rows = predictor.spec, self._run.val_rows
        recipe.is_bounded = True
        held_out = held_out.clip(*recipe.target_range)
        if self._trials[0].model.loss != "mse":
            return held_out
        y, weight = self._run.data.y[rows], self._run.data.weight[rows]
        linear = recipe.within_reach(self._ridge.held_out[0])
        gap = np.sum(weight * (held_out - linear) ** 2) + 1e-12
        share = np.sum(weight * (y - linear) * (held_out - linear)) / gap
        if self._dataset.metadata.split.is_forecast:
            # Less one standard error: in doubt, the linear model is the safer forecaster.
            share -= np.sqrt(np.mean(weight * (y - linear) ** 2) / gap)
        recipe.linear_share = float(np.clip(1 - share, 0, 1))
        if recipe.linear_share:
            predictor.add("linear", self._ridge.model, self._ridge.network(0))
        return recipe.blended(held_out, linear)


def _unbiased(predictor: Predictor, run: StackRun, held_out: np.ndarray) -> np.ndarray:
    """The held-out predictions in the target's units, once a log target's bias is corrected."""
    target, y = predictor.spec.target, run.data.dataset.y[run.val_rows]
    if target.log_offset is not None and len(y) and run.model.loss == "mse":
        ratio = (y + target.log_offset).sum() / (target.decode(held_out) + target.log_offset).sum()
        target.scale_up = float(np.clip(ratio, 1, 3))
    return predictor.spec.floored(target.decode(held_out))
