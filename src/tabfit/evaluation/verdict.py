"""The result in words, for the terminal and the report."""

from typing import NamedTuple

from tabfit.errors import listing
from tabfit.evaluation.outcome import Outcome, baseline_errors, errors_text, labelled
from tabfit.formatting import cell_text
from tabfit.objectives import Objective

PARTS = {"test": "Test", "val": "Validation", "train": "Training"}
REFITTED = (
    "After the test rows were scored, the saved model was refitted with them, so that it knows "
    "the newest rows."
)


class Bar(NamedTuple):
    label: str
    error: float
    is_model: bool = False


def in_plain_words(outcome: Outcome) -> str:
    part = outcome.judged_on
    rows = "its own training rows" if part == "train" else "rows that it had not seen"
    error = cell_text(outcome.metrics[f"{part}_mae"])
    text = f"On {rows}, the model's predictions are off by {error} on average."
    return f"{text} {Objective.of(outcome.settings).caveat}".strip()


def composition(outcome: Outcome, has_curves: bool) -> str:
    """What the predictions come from."""
    name, share = outcome.settings.model.name, outcome.metrics.get("linear_share", 0)
    if share > 1 - 1e-9:
        return (
            f"The network ({name}) added nothing in validation, so all predictions come from "
            "ridge regression, a linear model."
        )
    if share:
        return (
            f"The predictions are a blend, chosen in validation: {1 - share:.0%} the network "
            f"({name}) and {share:.0%} ridge regression, a linear model."
        )
    solved = "" if has_curves else " It is fitted in a step or two, so it has no loss curve."
    return f"The predictions come from the model “{name}”.{solved}"


def headline(outcome: Outcome) -> str:
    metrics, part = outcome.metrics, outcome.judged_on
    figures = {outcome.metric: outcome.metric_label, "rmse": "RMSE", "mae": "MAE"}
    if part == "train":
        figures["mse"] = "MSE"
    texts = {
        name: f"{label} {cell_text(metrics[f'{part}_{name}'])}" for name, label in figures.items()
    }
    if part == "test" and "test_rmse_low" in metrics:
        low, high = (cell_text(metrics[f"test_rmse_{end}"]) for end in ("low", "high"))
        texts["rmse"] += f" (95% range {low} to {high})"
    if f"{part}_r2" in metrics:
        texts["r2"] = f"R² {metrics[f'{part}_r2']:.3f}"
    return f"{PARTS[part]} {', '.join(texts.values())}."


def scaled_errors(outcome: Outcome) -> str | None:
    """MASE, in which every series counts alike. It comes first, as does a win of the naive."""
    figure = f"{outcome.judged_on}_mase"
    if figure not in outcome.metrics:
        return None
    error, naive = outcome.metrics[figure], outcome.metrics[f"baseline_naive_{figure}"]
    part, ours, theirs = PARTS[outcome.judged_on], cell_text(error), cell_text(naive)
    if naive < error:
        return f"The seasonal naive forecast wins: its MASE is {theirs}, and this model's {ours}."
    return f"{part} MASE {ours}, against {theirs} for the seasonal naive forecast."


def subjects(outcome: Outcome) -> str | None:
    """Both errors, where rows repeat subjects."""
    errors = {
        case: outcome.metrics.get(f"val_{case}_subjects_{outcome.metric}")
        for case in ("new", "known")
    }
    if errors["new"] is None:
        return None
    cases = (
        f"{cell_text(error)} for {case} ones" for case, error in errors.items() if error is not None
    )
    return (
        f"Rows repeat subjects, told apart by {listing(outcome.subject_columns)}. In validation, "
        f"{outcome.metric_label} is {' and '.join(cases)}."
    )


def rivals(outcome: Outcome) -> dict[str, float]:
    """The baselines' errors by label, less the linear one where that is the model itself."""
    errors = baseline_errors(outcome.metrics, f"{outcome.judged_on}_{outcome.metric}")
    if errors.get("linear") == outcome.error:
        del errors["linear"]
    return labelled(errors, outcome.settings.model.loss)


def bars(outcome: Outcome) -> list[Bar]:
    found = [
        Bar("This model", outcome.error, True),
        *(Bar(label.capitalize(), error) for label, error in rivals(outcome).items()),
    ]
    return sorted(found, key=lambda bar: bar.error)


def comparison(outcome: Outcome) -> str:
    if outcome.judged_on == "train":
        return "No rows were kept back, so this says nothing about new rows."
    error, (label, best) = outcome.error, min(rivals(outcome).items(), key=lambda pair: pair[1])
    if abs(best - error) <= 0.001 * abs(error):
        return f"A baseline does as well: {label}."
    if best < error:
        text = f"A baseline wins: the error of {label} is {abs(1 - best / error):.1%} lower"
    else:
        text = f"That is {abs(1 - error / best):.1%} below the best baseline, {label}"
    low, high = (
        outcome.metrics.get(f"test_{outcome.metric}_{end}", error) for end in ("low", "high")
    )
    return text + (", a gap within this figure's uncertainty." if low < best < high else ".")


def coverage(outcome: Outcome) -> str | None:
    if "test_coverage" not in outcome.metrics:
        return None
    return (
        f"The {outcome.settings.intervals.level * 100:g}% intervals hold "
        f"{outcome.metrics['test_coverage']:.1%} of the test rows, and are "
        f"{cell_text(outcome.metrics['test_interval_width'])} wide on average."
    )


def summary_lines(outcome: Outcome) -> list[str]:
    baselines = f"Baselines' {outcome.metric_label}: {errors_text(rivals(outcome))}."
    lines = [
        scaled_errors(outcome),
        headline(outcome),
        subjects(outcome),
        baselines,
        comparison(outcome),
        coverage(outcome),
    ]
    return [line for line in (*lines, outcome.refitted and REFITTED) if line]
