"""What a finished training leaves behind, besides its model."""

from tabfit.evaluation.metrics import Metrics
from tabfit.settings.schema import Record, Settings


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
