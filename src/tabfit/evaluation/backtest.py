"""A forecaster's errors from rolling origins, beside those of the seasonal naive forecast."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from tabfit.evaluation.outcome import Metrics
from tabfit.evaluation.scoring import Scores, errors
from tabfit.features.dataset import Dataset
from tabfit.forecasting.backtest import Backtest
from tabfit.metrics import Metric, rmse
from tabfit.networks.forecast import COMPONENTS
from tabfit.predictor.forecaster import NEWEST, Forecaster
from tabfit.series.panel import Panel
from tabfit.splitters.rolling import RollingSplitter

if TYPE_CHECKING:
    from tabfit.fitting.train import Fit

# Beyond this many forecasts, a sample of the series is scored.
MOST_ENTRIES = 500_000


class Scored(NamedTuple):
    """A backtest on the test rows, with the model's outputs."""

    backtest: Backtest
    predictions: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    naive: np.ndarray

    @classmethod
    def of(cls, predictor: Forecaster, data: Dataset) -> Self | None:
        assert isinstance(data.split, RollingSplitter)
        if not (origins := data.split.test_origins):
            return None
        network, panel = predictor.network, Panel.from_arrays(data.arrays)
        found = Backtest.run(network.step, panel, origins, NEWEST, network.components, MOST_ENTRIES)
        forecasts = network.blended(found.forecasts.T)
        sizes = network.architecture.error_sizes.of(forecasts, found.summary, found.steps)
        x = np.column_stack([forecasts, sizes, network.floors[found.series]])
        naive = found.forecasts[:, COMPONENTS.index("naive")]
        predictions, lower, upper = predictor.outputs(x, predictor.level(None))
        return cls(found, predictions, lower, upper, naive)

    def take(self, index: np.ndarray) -> Self:
        return type(self)(self.backtest.take(index), *(part[index] for part in self[1:]))

    def of_series(self, code: int) -> Self:
        return self.take(self.backtest.series == code)

    def figures(self) -> Metrics:
        """By their names in a run. MASE is left out if no series ever changed."""
        found, y = self.backtest, self.backtest.y
        figures = {
            "test_mase": found.mase(self.predictions),
            "baseline_naive_test_mase": found.mase(self.naive),
            "test_rmse": rmse(y, self.predictions),
            "baseline_naive_test_rmse": rmse(y, self.naive),
            "test_coverage": np.mean((self.lower <= y) & (y <= self.upper)),
            "test_interval_width": np.mean(self.upper - self.lower),
        }
        return {name: float(value) for name, value in figures.items() if not np.isnan(value)}

    def by_step(self, most: int) -> dict[tuple[int, int], Metrics]:
        """The figures of up to `most` ranges of steps ahead, counted from 1."""
        steps = self.backtest.steps
        ranges = np.array_split(np.unique(steps), min(most, len(np.unique(steps))))
        return {
            (int(r[0]) + 1, int(r[-1]) + 1): self.take(np.isin(steps, r)).figures() for r in ranges
        }


def score_backtest(result: "Fit", data: Dataset, metric: Metric) -> Scores:
    assert isinstance(result.predictor, Forecaster)
    metrics = errors("val", data, result.val_rows, result.val_predictions, metric)
    if scored := Scored.of(result.predictor, data):
        rows = scored.backtest.rows(data)
        metrics |= errors("test", data, rows, scored.predictions, metric)
        metrics |= errors("baseline_naive_test", data, rows, scored.naive, metric)
        return Scores(metrics | scored.figures(), rows, scored.predictions)
    return Scores(metrics, np.empty(0, int), np.empty(0))
