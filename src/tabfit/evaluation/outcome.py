"""What a finished training leaves behind, besides its model."""

from tabfit.formatting import cell_text
from tabfit.objectives import Objective
from tabfit.records import Record
from tabfit.settings.schema import Settings

Metrics = dict[str, float]
# By the name in their keys, such as `baseline_linear_test_rmse`. `mean` is the best constant.
BASELINES = {
    "mean": "the mean",
    "previous": "the previous value",
    "naive": "the seasonal naive forecast",
    "linear": "the linear model",
    "boosting": "gradient boosting",
}


class Outcome(Record):
    settings: Settings
    metrics: Metrics
    curves: dict[str, list[tuple[int, float]]]
    val_jackknives: dict[str, list[float]] = {}
    """By metric key: the validation error without each block of rows in turn."""
    metric: str = "rmse"
    """The name of the metric that ranks the run."""
    metric_label: str = "RMSE"
    subject_columns: list[str] = []
    refitted: bool = False
    """Whether the saved model also learnt from the test rows, after they were scored."""
    command: str = ""
    run_id: str = ""
    run_name: str = ""

    @property
    def judged_on(self) -> str:
        """The rows that give the headline figure."""
        return next(part for part in ("test", "val", "train") if f"{part}_rmse" in self.metrics)

    @property
    def repeatable_metrics(self) -> Metrics:
        """Timings would make every rerun look like a change."""
        return {name: value for name, value in self.metrics.items() if name != "train_seconds"}

    @property
    def error(self) -> float:
        return self.metrics[f"{self.judged_on}_{self.metric}"]


def baseline_errors(metrics: Metrics, figure: str) -> dict[str, float]:
    """By name, the error of each baseline that has this figure, such as `val_mae`."""
    keys = {name: f"baseline_{name}_{figure}" for name in BASELINES}
    return {name: metrics[key] for name, key in keys.items() if key in metrics}


def labelled(errors: dict[str, float], loss: str) -> dict[str, float]:
    labels = BASELINES | {"mean": Objective.named(loss).constant_name}
    return {labels[name]: error for name, error in errors.items()}


def errors_text(errors: dict[str, float]) -> str:
    return ", ".join(f"{label} {cell_text(error)}" for label, error in errors.items())
