"""Training and scoring. Nothing here touches the store, so it runs on any worker."""

from collections.abc import Sequence
from dataclasses import dataclass

from tabfit.evaluation.baselines import mean_baseline
from tabfit.evaluation.metrics import Metrics, score
from tabfit.evaluation.outcome import Outcome
from tabfit.features.dataset import Dataset, featurize
from tabfit.predictor.predictor import Predictor
from tabfit.settings.schema import LinearSettings, ModelSettings, Settings
from tabfit.table.prepared import Prepared
from tabfit.training.fit import Diverged, Watchers, fit, fit_stack
from tabfit.workflow.inputs import workspace


@dataclass
class Trained:
    predictor: Predictor
    outcome: Outcome


def train_trials(
    dataset: Dataset, trials: Sequence[Settings], watchers: Watchers | None = None
) -> list[Trained | Diverged]:
    results: list[Trained | Diverged] = []
    baselines: Metrics = {}
    for settings, result in zip(trials, fit_stack(dataset, trials, watchers), strict=True):
        if isinstance(result, Diverged):
            results.append(result)
            continue
        metrics = score(result.predictor, dataset, result.val_rows, result.val_predictions)
        if not baselines:
            linear = (
                metrics
                if settings.model == _ridge(settings).model
                else _ridge_scores(dataset, settings)
            )
            baselines = mean_baseline(dataset, result.val_rows)
            baselines |= {
                f"baseline_linear_{key}": own
                for key, own in linear.items()
                if key.endswith("_rmse")
            }
        outcome = Outcome(
            settings=settings, metrics=metrics | baselines | result.facts, curves=result.curves
        )
        results.append(Trained(result.predictor, outcome))
    return results


def _ridge(settings: Settings) -> Settings:
    """The linear baseline: ridge regression on the same features, with its penalty validated."""
    shared = settings.model.model_dump(include=set(ModelSettings.model_fields))
    ridge = {
        "kind": "linear",
        "optimizer": "newton",
        "weight_decay": None,
        "loss": "mse",
        "scale_target": True,
    }
    trainer = {
        key: own for key, own in settings.trainer.items() if key not in ("max_time", "profiler")
    }
    return settings.model_copy(
        update={"model": LinearSettings(**shared | ridge), "trainer": trainer}
    )


def _ridge_scores(dataset: Dataset, settings: Settings) -> Metrics:
    result = fit(dataset, _ridge(settings))
    return score(result.predictor, dataset, result.val_rows, result.val_predictions)


def needs_refit(prepared: Prepared) -> bool:
    """A forecast must know the newest rows, and under a time split those are the test rows."""
    return prepared.split.by == "time" and prepared.split.test_rows > 0


def refit(prepared: Prepared, settings: Settings, watchers: Watchers | None = None) -> Predictor:
    """The same recipe, features and intervals included, on the training and the test rows."""
    with workspace() as folder:
        dataset = featurize(prepared.without_test_rows(settings.split), settings, folder)
        return fit(dataset, settings, watchers).predictor
