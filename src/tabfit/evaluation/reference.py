"""Summarising a model's errors on held-out rows, for `decay` to compare new rows with."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from tabfit.evaluation.scoring import Scores, has_light_tail
from tabfit.features.dataset import Dataset
from tabfit.metrics import METRICS, Metric, mae
from tabfit.predictor.predictor import Predictor
from tabfit.predictor.reference import Case, ErrorProfile, Moments, Reference
from tabfit.sampling import MIN_STORED_ROWS, subsample

if TYPE_CHECKING:  # It imports Lightning, which judging a model does without.
    from tabfit.fitting.train import Fit

BLOCK_ROWS, STORED_BLOCKS = MIN_STORED_ROWS, 1000
# With fewer test rows, the validation rows help to describe the errors.
ENOUGH_ROWS = 2000
STRETCHES, BATCHES = 12, 20


class Predicted(NamedTuple):
    """Rows with their true values."""

    y: np.ndarray
    predictions: np.ndarray
    weight: np.ndarray

    def take(self, index: np.ndarray) -> "Predicted":
        return Predicted(*(part[index] for part in self))

    @property
    def residuals(self) -> np.ndarray:
        return self.predictions - self.y

    def blocks(self, metric: Metric, most: int) -> np.ndarray:
        """The metric on random blocks of rows. This serves any metric, and shows no single row."""
        count = min(most, len(self.y) // BLOCK_ROWS)
        blocks = np.random.default_rng(0).choice(len(self.y), (count, BLOCK_ROWS), replace=False)
        values = np.array([metric(self.y[at], self.predictions[at]) for at in blocks])
        return values[np.isfinite(values)]

    def standard_error(self, metric: Metric, order: np.ndarray) -> float | None:
        """By batch means. None where few rows make up the error, as larger ones are yet to come."""
        if len(order) < BLOCK_ROWS * BATCHES or not has_light_tail(self.residuals):
            return None
        errors = [metric(*self.take(at)) for at in np.array_split(order, BATCHES)]
        return float(np.std(errors, ddof=1) / BATCHES**0.5)


def built_in_metrics(predictor: Predictor) -> dict[str, Metric]:
    """By key, those that a model can be scored by without its project."""
    of_loss = predictor.blend.spec.objective.metric
    return METRICS | {of_loss.key: of_loss}


def with_reference(result: "Fit", scores: Scores, data: Dataset, metric: Metric) -> Predictor:
    """The predictor, knowing its errors. One that was scored on no held-out rows stays as it is."""
    predictor, metrics = result.predictor, [metric]
    if metric.key not in built_in_metrics(predictor):
        metrics.append(predictor.blend.spec.objective.metric)
    profiles = [found for m in metrics for found in _profiles(result, scores, data, m)]
    reference = Reference(profiles=profiles, newest=data.metadata.newest)
    return predictor.with_reference(reference) if profiles else predictor


def _profiles(
    result: "Fit", scores: Scores, data: Dataset, metric: Metric
) -> Iterator[ErrorProfile]:
    validation, test = (result.val_rows, result.val_predictions), scores[1:]
    cases: dict[Case, tuple[np.ndarray, np.ndarray]] = result.by_case or {"all": validation}
    for case, held_out in cases.items():
        is_test = case == "all" and len(test[0]) >= BLOCK_ROWS
        rows, predictions = test if is_test else held_out
        if len(rows) < BLOCK_ROWS:
            continue
        found = Predicted(data.y[rows], predictions, data.weight[rows])
        by_subject = len(data.subject) and not data.split.is_forecast
        units = data.subject if by_subject else data.unit
        figures = {
            "error": metric(*found),
            "standard_error": found.standard_error(metric, np.argsort(units[rows], kind="stable")),
            "coverage": scores.metrics.get("test_coverage") if is_test else None,
            "mae": float(mae(*found)),
        }
        if is_test and (len(rows) < ENOUGH_ROWS or data.split.is_forecast):
            rows, predictions = map(np.concatenate, zip(test, validation, strict=True))
        kept = subsample(np.arange(len(rows)), BLOCK_ROWS * STORED_BLOCKS)
        found = Predicted(data.y[rows[kept]], predictions[kept], data.weight[rows[kept]])
        clusters = _clusters(units[rows[kept]], data.split.is_forecast)
        counts, sizes = np.bincount(clusters), np.abs(found.residuals)
        share = float(counts @ (counts - 1)) / (len(kept) * (len(kept) - 1))
        residuals = _moments(found.residuals, clusters)
        # From few clusters, the sizes alone may happen to show nothing of what errors share.
        least = residuals.between / (residuals.variance or 1)
        yield ErrorProfile(
            case=case,
            metric=metric.key,
            part="test" if is_test else "validation",
            **figures,  # type: ignore[arg-type]
            rows=len(kept),
            blocks=[float(f"{value:.3g}") for value in np.sort(found.blocks(metric, len(kept)))],
            cluster_rows=1 + share * (len(rows) - 1),
            cluster_share=share,
            sizes=_moments(sizes.clip(max=np.quantile(sizes, 0.99)), clusters, least),
            residuals=residuals,
        )


def _clusters(units: np.ndarray, is_time: bool) -> np.ndarray:
    """Codes from 0. Errors that are close in time are alike, so a stretch of time is one."""
    if is_time:
        units = np.searchsorted(np.sort(units), units) * STRETCHES // len(units)
    return pd.factorize(units)[0]


def _moments(values: np.ndarray, clusters: np.ndarray, least_share: float = 0) -> Moments:
    """The shared variance is the mean product of two rows of one cluster."""
    centred, counts = values - values.mean(), np.bincount(clusters)
    products = (np.bincount(clusters, centred) ** 2).sum() - centred @ centred
    between = np.clip(
        products / max(1, counts @ (counts - 1)), least_share * values.var(), values.var()
    )
    return Moments(mean=values.mean(), variance=values.var(), between=between)
