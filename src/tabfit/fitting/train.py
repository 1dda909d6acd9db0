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
from tabfit.fitting.gaps import with_gap_errors
from tabfit.fitting.new_subjects import (
    as_new_subjects,
    by_case,
    for_new_subjects,
    needs_second_model,
    of_known_subjects,
)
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


class Candidates(NamedTuple):
    """One trial's networks on one set of folds, by their names in the blend."""

    dataset: Dataset
    networks: dict[str, Fitted]


def fit(dataset: Dataset, settings: Settings, monitors: Monitors | None = None) -> Fit:
    (result,) = fit_trials(dataset, [settings], monitors).trials
    if isinstance(result, Diverged):
        raise result
    return result


def fit_trials(
    dataset: Dataset, trials: Sequence[Settings], monitors: Monitors | None = None
) -> Fits:
    """Train trials that differ only in their model's `stackable` settings."""
    started, settings, monitors = time.perf_counter(), trials[0], monitors or Monitors()
    check_trainer_settings(settings.trainer)
    models = [build_model(trial) for trial in trials]
    objective, directions = Objective.of(settings), models[0].directions(dataset)
    objective.check_targets(dataset.y[dataset.fold != UNUSED], settings)
    metric = _usable_metric(dataset, settings)
    if fitter := models[0].fitter:
        return resolve_name(fitter)(models, dataset, trials, monitors)
    if any(step.is_exclusive for step in dataset.features.steps):
        raise TabfitError(
            f"split.by={settings.split.by} is not for model={settings.model.name}. Leave it unset."
        )

    rows = dataset.train_rows
    weight = dataset.rate_weights(rows, objective.exposure_power)
    objective = objective.fit(dataset.rates(rows), weight, settings)
    dataset, *as_new = _cases(dataset, settings, directions)
    trained, ridge = _train(models, dataset, objective, settings, monitors)
    for_new = [_train(models, case, objective, settings, Monitors())[0] for case in as_new]
    facts = {"train_seconds": (time.perf_counter() - started) / len(trials)}

    results = [
        _finish(cases, trial, model, objective, metric, facts)
        for trial, model, *cases in zip(trials, models, trained, *for_new, strict=True)
    ]
    linear = match_total(
        blend_models({"main": ridge}, dataset, objective, metric), settings, metric
    )
    baseline = Predictor(model_spec(dataset, settings), linear.blend)
    return Fits(results, Fit(baseline, linear.rows, linear.predictions))


def _cases(dataset: Dataset, settings: Settings, directions: dict[int, int]) -> list[Dataset]:
    """The rows as the networks see them and, if they repeat subjects, as new subjects arrive."""
    features = dataset.features
    unseen = features.partnered_with(directions)  # They could move against the monotone effect.
    if features.exposure_column is not None:
        unseen.append(features.exposure_column)
    dataset = replace(dataset, masked=dict.fromkeys(unseen, 0))
    if not features.subjects:
        return [dataset]
    # A change of a monotone age must not switch between two models, so then all count as new.
    is_tied = any(features.inputs[at].name in features.subjects.columns for at in directions)
    return [*([] if is_tied else [dataset]), as_new_subjects(dataset, settings)]


def _train(
    models: Sequence[Model],
    dataset: Dataset,
    objective: Objective,
    settings: Settings,
    monitors: Monitors,
) -> tuple[list[Candidates], Fitted]:
    """Each trial's candidates for its blend, and the ridge regression that they share."""
    trials = type(models[0]).fit(models, dataset, objective, settings.trainer, monitors)
    ridge = trials[0]
    if not models[0].is_ridge:
        linear = [LinearModel.ridge(models[0])]
        (ridge,) = LinearModel.fit(linear, dataset, objective, AUXILIARY, Monitors())
    others = {"linear": ridge} if models[0].blend and len(ridge.val_rows) else {}
    return [Candidates(dataset, {"main": fitted} | others) for fitted in trials], ridge


def _finish(
    cases: Sequence[Candidates],
    settings: Settings,
    model: Model,
    objective: Objective,
    metric: Metric,
    facts: dict[str, float],
) -> Fit | Diverged:
    """Blend and calibrate one trial. A second case is that of new subjects."""
    if any(case.networks["main"].diverged for case in cases):
        return Diverged(
            f"Training diverged at model.lr={model.lr:g}. Lower it, or scale the features."
        )
    main, *new = (blend_models(case.networks, case.dataset, objective, metric) for case in cases)
    fitted, spec = cases[0].networks["main"], model_spec(main.dataset, settings)
    facts = facts | fitted.facts
    if model.blend:
        facts["linear_share"] = 1 - main.blend.spec.parts["main"].weight
    if not (new and needs_second_model(main, new[0], metric)):
        main = _calibrate(main, settings, model, metric)
        return Fit(Predictor(spec, main.blend), main.rows, main.predictions, fitted.curves, facts)

    known, unknown = (
        _calibrate(validated, settings, model, metric)
        for validated in (of_known_subjects(main), for_new_subjects(main, new[0], metric))
    )
    val_rows, predictions, errors = by_case(main, known, unknown, metric)
    predictor = Predictor(spec, known.blend, unknown.blend)
    named: dict[Case, Validated] = {"known subjects": known, "new subjects": unknown}
    held_out = {case: (validated.rows, validated.predictions) for case, validated in named.items()}
    return Fit(predictor, val_rows, predictions, fitted.curves, facts | errors, held_out)


def _calibrate(validated: Validated, settings: Settings, model: Model, metric: Metric) -> Validated:
    """Match the total, continue the effects beyond the training range, and fit the intervals."""
    validated = match_total(validated, settings, metric)
    if not len(validated.rows):
        return validated
    validated = with_extrapolation(validated, model.blend, model.directions(validated.dataset))
    validated = with_gap_errors(validated)
    if power := validated.blend.spec.objective.variance_power:
        return with_count_intervals(validated, power)
    return with_intervals(validated, settings)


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
