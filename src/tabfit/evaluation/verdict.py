"""The result in words, for the terminal and the report."""

from tabfit.evaluation.outcome import Outcome, baseline_errors, errors_text
from tabfit.table.summary import cell_text

PARTS = {"test": "Test", "val": "Validation", "train": "Training"}
REFITTED = (
    "After the test rows were scored, the saved model was refitted with them, so that it knows "
    "the newest rows."
)


def headline(outcome: Outcome) -> str:
    metrics, part = outcome.metrics, outcome.judged_on
    text = f"{PARTS[part]} RMSE {cell_text(metrics[f'{part}_rmse'])}"
    if part == "test" and "test_rmse_low" in metrics:
        low, high = (cell_text(metrics[f"test_rmse_{end}"]) for end in ("low", "high"))
        text += f" (95% range {low} to {high})"
    if part == "train":
        text += f", MSE {cell_text(metrics['train_mse'])}"
    text += f", MAE {cell_text(metrics[f'{part}_mae'])}"
    return text + (f", R² {metrics[f'{part}_r2']:.3f}." if f"{part}_r2" in metrics else ".")


def rivals(outcome: Outcome) -> dict[str, float]:
    """The baselines' errors, less the linear one where that is the model itself."""
    errors = baseline_errors(outcome.metrics, outcome.judged_on)
    own = outcome.metrics[f"{outcome.judged_on}_rmse"]
    return {
        label: error for label, error in errors.items() if error != own or "linear" not in label
    }


def comparison(outcome: Outcome) -> str:
    metrics, part, errors = outcome.metrics, outcome.judged_on, rivals(outcome)
    own, best = metrics[f"{part}_rmse"], min(errors, key=errors.__getitem__)
    if part == "train":
        return "No rows were kept back, so this says nothing about new rows."
    if outcome.settings.model.loss == "quantile":
        return "This model aims at a quantile, not the mean, so RMSE does not judge it."
    if abs(errors[best] - own) <= 0.001 * own:
        return f"A simpler model does as well: {best}."
    if errors[best] < own:
        text = f"A simpler model wins: the error of {best} is {1 - errors[best] / own:.1%} lower"
    else:
        text = f"That is {1 - own / errors[best]:.1%} below the best baseline, {best}"
    if metrics.get("test_rmse_low", own) < errors[best] < metrics.get("test_rmse_high", own):
        text += ", a gap within this figure's uncertainty"
    return text + "."


def coverage(outcome: Outcome) -> str | None:
    if "test_coverage" not in outcome.metrics:
        return None
    return (
        f"The {outcome.settings.intervals.level * 100:g}% intervals hold "
        f"{outcome.metrics['test_coverage']:.1%} of the test rows, and are "
        f"{cell_text(outcome.metrics['test_interval_width'])} wide on average."
    )


def summary_lines(outcome: Outcome) -> list[str]:
    baselines = f"Baselines' RMSE: {errors_text(rivals(outcome))}."
    lines = [headline(outcome), baselines, comparison(outcome), coverage(outcome)]
    return [line for line in (*lines, outcome.refitted and REFITTED) if line]
