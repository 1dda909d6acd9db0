"""Training, from a dataset and settings to immutable predictors."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np

from tabfit.errors import TabfitError
from tabfit.features.dataset import Dataset
from tabfit.fitting.blending import Validated, blend_models, match_total
from tabfit.fitting.calibration import with_intervals
from tabfit.fitting.count_intervals import with_count_intervals
from tabfit.fitting.extrapolation import with_extrapolation
from tabfit.fitting.new_subjects import as_new_subjects, by_case, needs_own_model, of_known_subjects
from tabfit.metrics import Metric
from tabfit.models import Fitted, Model, build_model
from tabfit.models.linear import LinearModel
from tabfit.objectives import Objective, ranking_metric
from tabfit.predictor.predictor import ModelSpec, Predictor
from tabfit.predictor.reference import Case
from tabfit.settings.schema import Settings
from tabfit.splitters import UNUSED
from tabfit.training.callbacks import Curves, Monitors
from tabfit.training.trainer import AUXILIARY, check_trainer_settings
from tabfit.user_code import user_code


class Diverged(TabfitError):
    pass


@dataclass(frozen=True)
class Fit:
    predictor: Predictor
    val_rows: np.ndarray
    val_predictions: np.ndarray
    """Out of fold: each by members that did not train on its row."""
    curves: Curves = field(default_factory=dict)
    facts: dict[str, float] = field(default_factory=dict)
    by_case: dict[Case, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """Where new subjects have a model apart: each case's validation rows and predictions."""


class Fits(NamedTuple):
    trials: list[Fit | Diverged]
    """One that diverges fails alone."""
    baseline: Fit | None
    """Ridge regression with the same objective, features and folds, without intervals."""


class Networks(NamedTuple):
    """What was trained on one set of folds."""

    dataset: Dataset
    trials: list[Fitted]
    ridge: Fitted


def fit(dataset: Dataset, settings: Settings, monitors: Monitors | None = None) -> Fit:
    (result,) = fit_trials(dataset, [settings], monitors).trials
    if isinstance(result, Diverged):
        raise result
    return result


def fit_trials(
    dataset: Dataset, trials: Sequence[Settings], monitors: Monitors | None = None
) -> Fits:
    """Train trials that differ only in their model's `stackable` settings."""
    started, settings, rows = time.perf_counter(), trials[0], dataset.train_rows
    check_trainer_settings(settings.trainer)
    models = [build_model(trial) for trial in trials]
    objective, directions = Objective.of(settings), models[0].directions(dataset)
    objective.check_targets(dataset.y[dataset.fold != UNUSED], settings)
    metric = _usable_metric(dataset, settings)
    if fitter := models[0].fitter:
        return resolve_name(fitter)(models, dataset, trials, monitors or Monitors())
    weight = dataset.rate_weights(rows, objective.exposure_power)
    objective = objective.fit(dataset.rates(rows), weight, settings)

    subjects = dataset.features.subjects
    if subjects and {dataset.features.inputs[at].name for at in directions} & {*subjects.columns}:
        # A change of age would switch between two models, so all count as new subjects.
        dataset, subjects = as_new_subjects(dataset, settings), None
    if (column := dataset.features.exposure_column) is not None:
        dataset = replace(dataset, masked={**dataset.masked, column: 0})

    networks = _train_networks(models, dataset, objective, settings, monitors or Monitors())
    for_new = None
    if subjects:
        for_new = _train_networks(models, as_new_subjects(dataset, settings), objective, settings)
    seconds = (time.perf_counter() - started) / len(trials)

    def blended(networks: Networks, trial: int) -> Validated:
        model, candidates = models[trial], {"main": networks.trials[trial]}
        if model.blend and len(networks.ridge.val_rows):
            candidates["linear"] = networks.ridge
        return blend_models(candidates, networks.dataset, objective, metric)

    def finished(found: Validated, trial: int) -> Validated:
        found = match_total(found, trials[trial], metric)
        if not len(found.rows):
            return found
        found = with_extrapolation(found, models[trial].blend, directions)
        if power := objective.variance_power:
            return with_count_intervals(found, power)
        return with_intervals(found, trials[trial])

    def result(trial: int) -> Fit | Diverged:
        fitted, spec = networks.trials[trial], model_spec(dataset, trials[trial])
        if fitted.diverged or (for_new and for_new.trials[trial].diverged):
            lr = models[trial].lr
            return Diverged(
                f"Training diverged at model.lr={lr:g}. Lower it, or scale the features."
            )
        main = blended(networks, trial)
        facts = fitted.facts | {"train_seconds": seconds}
        if models[trial].blend:
            facts["linear_share"] = 1 - main.blend.spec.parts["main"].weight
        if not (for_new and needs_own_model(main, new := blended(for_new, trial), metric)):
            main = finished(main, trial)
            return Fit(
                Predictor(spec, main.blend), main.rows, main.predictions, fitted.curves, facts
            )
        known, new = finished(of_known_subjects(main), trial), finished(new, trial)
        val_rows, predictions, errors = by_case(main, known, new, metric)
        predictor = Predictor(spec, known.blend, new.blend)
        cases: dict[Case, Validated] = {"known subjects": known, "new subjects": new}
        held_out = {case: (found.rows, found.predictions) for case, found in cases.items()}
        return Fit(predictor, val_rows, predictions, fitted.curves, facts | errors, held_out)

    ridge = blend_models({"main": networks.ridge}, dataset, objective, metric)
    ridge = match_total(ridge, settings, metric)
    baseline = Predictor(model_spec(dataset, settings), ridge.blend)
    return Fits(list(map(result, range(len(trials)))), Fit(baseline, ridge.rows, ridge.predictions))


def _train_networks(
    models: Sequence[Model],
    dataset: Dataset,
    objective: Objective,
    settings: Settings,
    monitors: Monitors = Monitors(),  # noqa: B008 (it is frozen)
) -> Networks:
    trials = type(models[0]).fit(models, dataset, objective, settings.trainer, monitors)
    if models[0].is_ridge:
        return Networks(dataset, trials, trials[0])
    (ridge,) = LinearModel.fit(
        [LinearModel.ridge(models[0])], dataset, objective, AUXILIARY, Monitors()
    )
    return Networks(dataset, trials, ridge)


def _usable_metric(dataset: Dataset, settings: Settings) -> Metric:
    metric, used = ranking_metric(settings), dataset.fold != UNUSED
    y = dataset.y[used]
    with user_code(f"metric={settings.metric} fails"):
        is_defined = np.isfinite(metric(y, y.mean(), dataset.weight[used]))
    if not is_defined:
        raise TabfitError(
            f"metric={settings.metric} is not defined for this target, which runs from "
            f"{y.min():g} to {y.max():g}{' and has zeros' * (not y.all())}. Choose another."
        )
    return metric


def model_spec(dataset: Dataset, settings: Settings) -> ModelSpec:
    """The schema keeps only the spellings of levels that are stored anyway."""
    features, schema = dataset.features, dataset.metadata.table_schema.model_copy(deep=True)
    stored = {vocabulary.column: set(vocabulary.keys) for vocabulary in features.vocabularies}
    for column in schema.columns:
        if column.name not in features.series_columns:
            keys = stored.get(column.name, ())
            column.spellings = {k: text for k, text in column.spellings.items() if k in keys}
    profiles, level = dataset.metadata.profiles, settings.intervals.level
    return ModelSpec(table_schema=schema, features=features, profiles=profiles, level=level)
