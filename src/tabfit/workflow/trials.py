"""Training and scoring. Nothing here touches the store, so it runs on any worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name

import numpy as np

from tabfit.evaluation.baselines import constant_baseline, costly_baselines
from tabfit.evaluation.outcome import Metrics, Outcome
from tabfit.evaluation.paired import validation_jackknives
from tabfit.evaluation.reference import with_reference
from tabfit.evaluation.row_predictions import by_row
from tabfit.evaluation.scoring import Scores, score
from tabfit.features.dataset import Dataset, featurize
from tabfit.fitting.train import Diverged, Fit, Fits, fit, fit_trials
from tabfit.metrics import METRICS
from tabfit.objectives import ranking_metric
from tabfit.predictor.predictor import Predictor
from tabfit.prepared import Prepared
from tabfit.settings.schema import Settings
from tabfit.training.callbacks import Monitors
from tabfit.workflow.inputs import Inputs, workspace


@dataclass
class Trained:
    predictor: Predictor
    outcome: Outcome
    predictions: np.ndarray
    """If asked for, each row's out-of-fold or test prediction."""


def train_trials(
    dataset: Dataset,
    trials: Sequence[Settings],
    monitors: Monitors | None = None,
    predicts_rows: bool = False,
) -> list[Trained | Diverged]:
    return score_trials(dataset, trials, fit_trials(dataset, trials, monitors), predicts_rows)


def score_trials(
    dataset: Dataset, trials: Sequence[Settings], fits: Fits, predicts_rows: bool = False
) -> list[Trained | Diverged]:
    results, ridge = fits
    metric, subjects = ranking_metric(trials[0]), dataset.features.subjects

    def scores(result: Fit) -> Scores:
        if scorer := result.predictor.scorer:
            return resolve_name(scorer)(result, dataset, metric)
        return score(result.predictor, dataset, result.val_rows, result.val_predictions, metric)

    baselines: Metrics = {}
    if ridge:
        baselines = constant_baseline(dataset, ridge.val_rows, trials[0]) | {
            f"baseline_linear_{key}": error
            for key, error in scores(ridge).metrics.items()
            if key.partition("_")[2] in (*METRICS, metric.name)
        }

    def scored(settings: Settings, result: Fit) -> Trained:
        found = scores(result)
        outcome = Outcome(
            settings=settings,
            metrics=found.metrics | baselines | result.facts,
            curves=result.curves,
            val_jackknives=validation_jackknives(result, dataset, {*METRICS.values(), metric}),
            metric=metric.name,
            metric_label=metric.label,
            subject_columns=subjects.columns if subjects else [],
        )
        held_out = (result.val_rows, result.val_predictions), found[1:]
        predictions = by_row(len(dataset.y), *held_out) if predicts_rows else np.empty(0)
        return Trained(with_reference(result, found, dataset, metric), outcome, predictions)

    return [
        result if isinstance(result, Diverged) else scored(settings, result)
        for settings, result in zip(trials, results, strict=True)
    ]


def add_costly_baselines(outcome: Outcome, inputs: Inputs) -> None:
    """A sweep spends this on its winner only."""
    outcome.metrics |= costly_baselines(inputs.dataset, inputs.prepared.table, outcome.settings)


def refit(prepared: Prepared, settings: Settings, monitors: Monitors | None = None) -> Predictor:
    """The same settings, features and intervals included, on the training and the test rows."""
    with workspace() as folder:
        dataset = featurize(prepared.without_test_rows(settings), settings, folder)
        return fit(dataset, settings, monitors).predictor
