"""Mixing trained networks by their out-of-fold predictions (Wolpert's stacking, 1992)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tabfit.features.dataset import Dataset
from tabfit.metrics import Metric
from tabfit.models import Fitted
from tabfit.networks import BatchedEnsemble
from tabfit.objectives import Objective
from tabfit.predictor.blend import Blend, BlendSpec, Part
from tabfit.sampling import subsample
from tabfit.settings.schema import Settings

SHARES = np.linspace(0, 1, 26)
SEARCHED_ROWS = 30_000
# A total counts as missed from this share of the targets' size; it is measured about as closely.
TOTAL_TOLERANCE = 0.01
TOTAL_ROWS = (2000, 200_000)


class Validated(NamedTuple):
    """A blend with its raw out-of-fold outputs for some rows of the dataset."""

    blend: Blend
    dataset: Dataset
    rows: np.ndarray
    out_of_fold: np.ndarray

    @property
    def predictions(self) -> np.ndarray:
        return (
            self.blend.spec.objective.predict(self.out_of_fold) * self.dataset.exposure[self.rows]
        )

    @property
    def residuals(self) -> np.ndarray:
        """On the scale of the raw outputs."""
        return self.blend.spec.objective.residuals(self.out_of_fold, self.dataset.rates(self.rows))

    def score(self, metric: Metric) -> float:
        return metric(self.dataset.y[self.rows], self.predictions, self.dataset.weight[self.rows])

    def replace_blend(
        self, networks: Mapping[str, BatchedEnsemble] = {}, **changes: Any
    ) -> "Validated":
        """As `Blend.replace`."""
        return self._replace(blend=self.blend.replace(networks, **changes))

    def sample(self, most: int) -> "Validated":
        return self.only(subsample(np.arange(len(self.rows)), most))

    def only(self, kept: np.ndarray) -> "Validated":
        return self._replace(rows=self.rows[kept], out_of_fold=self.out_of_fold[kept])


def blend_models(
    candidates: Mapping[str, Fitted], dataset: Dataset, objective: Objective, metric: Metric
) -> Validated:
    """The mix with the best metric. Candidates share their `val_rows`; simpler ones come later.

    In a mix, the first stays within the training targets. The others may follow a trend beyond
    them, by up to their range.
    """
    rows, is_mix = next(iter(candidates.values())).val_rows, len(candidates) > 1
    parts = [
        Part(architecture=fitted.network.architecture, reach=min(at, 1) if is_mix else None)
        for at, fitted in enumerate(candidates.values())
    ]
    pairs = zip(parts, candidates.values(), strict=True)
    outputs = np.array([part.bounded(fitted.out_of_fold, objective) for part, fitted in pairs])
    weights = _best_weights(outputs, rows, dataset, objective, metric) if is_mix else np.ones(1)
    used = {
        name: part.replace(weight=float(weight))
        for name, part, weight in zip(candidates, parts, weights, strict=True)
        if weight or part is parts[0]
    }
    spec = BlendSpec(objective=objective, parts=used, masked=dict(dataset.masked))
    blend = Blend(spec, dataset.features, {name: candidates[name].network for name in used})
    return Validated(blend, dataset, rows, weights @ outputs)


def _best_weights(
    outputs: np.ndarray, rows: np.ndarray, dataset: Dataset, objective: Objective, metric: Metric
) -> np.ndarray:
    """Coordinate search on the simplex, as the metric may be any function."""
    kept = subsample(np.arange(len(rows)), SEARCHED_ROWS)
    outputs, y, weight = outputs[:, kept], dataset.y[rows[kept]], dataset.weight[rows[kept]]
    exposure = dataset.exposure[rows[kept]]

    def score(weights: np.ndarray) -> float:
        raw = weights @ outputs
        is_biased = objective.is_multiplicative and _judges_the_mean(metric, objective)
        matched = (
            objective.matched_to_total(raw, y / exposure, weight * exposure)
            if is_biased
            else objective
        )
        return metric(y, matched.predict(raw) * exposure, weight)

    weights, *others = corners = np.eye(len(outputs))
    for corner in [*others, *(corners if len(others) > 1 else ())]:
        mixes = weights + SHARES[:, None] * (corner - weights)
        scores = np.array(list(map(score, mixes)))
        # Within one standard error, the simpler model is the safer forecaster.
        doubt = scores[-1] ** 2 / scores.min() / (2 * len(y)) if scores.min() > 0 else 0
        is_favoured = dataset.split.is_forecast and not corner[0]
        weights = mixes[np.flatnonzero(scores <= scores.min() + doubt * is_favoured)[-1]]
    return weights


def match_total(validated: Validated, settings: Settings, metric: Metric) -> Validated:
    """Correct a model of the mean whose predictions on the training rows miss their total."""
    objective, dataset = validated.blend.spec.objective, validated.dataset
    if not (settings.model.adjust_predictions and _judges_the_mean(metric, objective)):
        return validated
    size = np.abs(dataset.y[dataset.train_rows]).mean() or 1
    errors = validated.predictions - dataset.y[validated.rows]
    noise = errors.std() if len(errors) else size
    count = np.clip((noise / size / (TOTAL_TOLERANCE / 2)) ** 2, *TOTAL_ROWS)
    rows = subsample(dataset.train_rows, int(count))
    raw, y, weight = validated.blend.raw(dataset.take(rows)), dataset.y[rows], dataset.weight[rows]
    exposure = dataset.exposure[rows]
    bias = np.average(objective.predict(raw) * exposure - y, weights=weight)
    unseen = 1 - len(rows) / dataset.split.train_rows
    if abs(bias) <= max(TOTAL_TOLERANCE * size, 2 * noise * (unseen / len(rows)) ** 0.5):
        return validated
    matched = objective.matched_to_total(raw, y / exposure, weight * exposure)
    return validated.replace_blend(objective=matched)


def _judges_the_mean(metric: Metric, objective: Objective) -> bool:
    """Under a metric such as RMSLE the best prediction is below the mean, and stays there."""
    return objective.predicts_mean and metric.name in (objective.metric.name, "mse")
