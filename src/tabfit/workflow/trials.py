"""Training and scoring. Nothing here touches the store, so it runs on any worker."""

from collections.abc import Sequence
from dataclasses import dataclass

from tabfit.evaluation.baselines import boosting_baseline, mean_baseline, previous_value_baseline
from tabfit.evaluation.metrics import score
from tabfit.evaluation.outcome import Metrics, Outcome
from tabfit.features.dataset import Dataset, featurize
from tabfit.predictor.predictor import Predictor
from tabfit.prepared import Prepared
from tabfit.settings.schema import Settings
from tabfit.training.fit import Diverged, Fit, Fitting, fit
from tabfit.training.stack_run import Watchers
from tabfit.workflow.inputs import Inputs, workspace


@dataclass
class Trained:
    predictor: Predictor
    outcome: Outcome


def train_trials(
    dataset: Dataset, trials: Sequence[Settings], watchers: Watchers | None = None
) -> list[Trained | Diverged]:
    fitting = Fitting(dataset, trials, watchers)
    ridge = fitting.baseline()
    baselines = mean_baseline(dataset, ridge.val_rows)
    for key, error in _score(ridge, dataset).items():
        if key.endswith("_rmse"):
            baselines[f"baseline_linear_{key}"] = error

    def scored(settings: Settings, result: Fit) -> Trained:
        metrics = _score(result, dataset) | baselines | result.facts
        outcome = Outcome(settings=settings, metrics=metrics, curves=result.curves)
        return Trained(result.predictor, outcome)

    return [
        result if isinstance(result, Diverged) else scored(settings, result)
        for settings, result in zip(trials, fitting.results(), strict=True)
    ]


def _score(result: Fit, dataset: Dataset) -> Metrics:
    return score(result.predictor, dataset, result.val_rows, result.val_predictions)


def add_costly_baselines(outcome: Outcome, inputs: Inputs) -> None:
    """A sweep spends this on its winner only."""
    horizon = outcome.settings.features.horizon
    outcome.metrics |= previous_value_baseline(inputs.dataset, inputs.prepared.table, horizon)
    outcome.metrics |= boosting_baseline(inputs.dataset)


def needs_refit(prepared: Prepared) -> bool:
    """A forecast must know the newest rows, and under a time split those are the test rows."""
    return prepared.split.is_forecast and prepared.split.test_rows > 0


def refit(prepared: Prepared, settings: Settings, watchers: Watchers | None = None) -> Predictor:
    """The same recipe, features and intervals included, on the training and the test rows."""
    with workspace() as folder:
        dataset = featurize(prepared.without_test_rows(settings.split), settings, folder)
        return fit(dataset, settings, watchers).predictor
