"""How sure the difference of two models' errors on the same rows is, for any metric."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from tabfit.evaluation.reference import Predicted
from tabfit.evaluation.scoring import T_95, TEST_BLOCKS
from tabfit.features.dataset import Dataset
from tabfit.metrics import Metric
from tabfit.sampling import subsample

if TYPE_CHECKING:
    from tabfit.fitting.train import Fit

VALIDATION_ROWS = 50_000


def jackknife(rows: Predicted, metric: Metric) -> list[float]:
    """The error without each block of rows in turn. Neighbours in time or of a group share one."""
    block = np.arange(len(rows.y)) * TEST_BLOCKS // len(rows.y)
    return [metric(*rows.take(block != left_out)) for left_out in range(TEST_BLOCKS)]


def validation_jackknives(
    result: "Fit", data: Dataset, metrics: Iterable[Metric]
) -> dict[str, list[float]]:
    """By metric key. Two runs on the same folds can be paired by them, without their rows."""
    if len(result.val_rows) < TEST_BLOCKS:
        return {}
    order = np.argsort(data.unit[result.val_rows], kind="stable")
    order = order[subsample(np.arange(len(order)), VALIDATION_ROWS)]
    rows = result.val_rows[order]
    found = Predicted(data.y[rows], result.val_predictions[order], data.weight[rows])
    metrics = sorted(metrics, key=lambda metric: metric.key)
    return {m.key: jackknife(found, m) for m in metrics if np.isfinite(m(*found))}


class Difference(NamedTuple):
    """Of a challenger's error from a champion's."""

    challenger: float
    champion: float
    margin: float | None
    """Half the 95% range, in the metric's units."""

    @classmethod
    def of(cls, errors: Sequence[float], jackknives: Sequence[Sequence[float] | None]) -> Self:
        first, second = jackknives
        if not first or not second:
            return cls(errors[0], errors[1], None)
        spread = np.std(np.subtract(first, second)) * (len(first) - 1) ** 0.5
        return cls(errors[0], errors[1], float(T_95 * spread))

    @property
    def change(self) -> float:
        """As a share of the champion's error; below zero is better."""
        return self._share(self.challenger - self.champion)

    @property
    def range(self) -> tuple[float, float] | None:
        if self.margin is None:
            return None
        return max(-1, self.change - (half := self._share(self.margin))), self.change + half

    def describe(self) -> str:
        if not self.range:
            return f"{self.change:+.1%}; how sure that is cannot be told"
        low, high = self.range
        word = "surely better" if high < 0 else "surely worse" if low > 0 else "could be chance"
        return f"{self.change:+.1%}, 95% range {low:+.1%} to {high:+.1%}: {word}"

    def _share(self, difference: float) -> float:
        return difference / (abs(self.champion) or abs(self.challenger) or 1)
