"""What a finished training leaves behind, besides its model."""

from tabfit.records import Record
from tabfit.settings.schema import Settings
from tabfit.table.summary import cell_text

Metrics = dict[str, float]
BASELINES = {
    "mean": "the mean",
    "previous": "the previous value",
    "linear": "the linear model",
    "boosting": "gradient boosting",
}


class Outcome(Record):
    settings: Settings
    metrics: Metrics
    curves: dict[str, list[tuple[int, float]]]
    refitted: bool = False
    """Whether the saved model also learnt from the test rows, after they were scored."""
    command: str = ""
    run_id: str = ""
    run_name: str = ""

    @property
    def judged_on(self) -> str:
        """The rows that give the headline figure."""
        return next(part for part in ("test", "val", "train") if f"{part}_rmse" in self.metrics)


def baseline_errors(metrics: Metrics, part: str) -> dict[str, float]:
    """The RMSE of each baseline that was scored on this part of the rows, by label."""
    keys = {label: f"baseline_{name}_{part}_rmse" for name, label in BASELINES.items()}
    return {label: metrics[key] for label, key in keys.items() if key in metrics}


def errors_text(errors: dict[str, float]) -> str:
    return ", ".join(f"{label} {cell_text(error)}" for label, error in errors.items())
