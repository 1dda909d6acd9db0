"""An evaluation on new rows, in words and as a page."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from tabfit.errors import counted
from tabfit.evaluation import plots
from tabfit.evaluation.canvas import pictures
from tabfit.evaluation.monitoring import Comparison, Evaluation, Sample
from tabfit.evaluation.report_page import render
from tabfit.formatting import cell_text
from tabfit.terminal import aligned


def headline(evaluation: Evaluation) -> str:
    if evaluation.decayed is None:
        return "Cannot tell whether the model has decayed."
    if any(comparison.has_larger_errors for comparison in evaluation.comparisons):
        return "Decayed: the errors have grown by more than chance explains."
    if evaluation.decayed:
        return "Decayed: the predictions miss the total by more than chance explains."
    return "Not decayed: the errors are within what chance explains."


def findings(evaluation: Evaluation) -> list[str]:
    label, rows = evaluation.metric_label, counted(evaluation.rows, "row")
    lines = [_compared(comparison, label) for comparison in evaluation.comparisons]
    if not lines:
        lines.append(f"On {rows}, {label} is {cell_text(evaluation.error)}.")
    bias, mean = evaluation.bias, evaluation.mean_actual
    share = f", or {abs(bias) / mean:.1%} of the mean" if mean > abs(bias) else ""
    side = "high" if bias > 0 else "low"
    lines.append(f"Bias: predictions are {cell_text(abs(bias))} too {side} on average{share}.")
    if evaluation.level and evaluation.coverage is not None:
        before = next((c.reference_coverage for c in evaluation.comparisons), None)
        lines.append(
            f"Coverage: the {evaluation.level * 100:g}% intervals hold {evaluation.coverage:.1%} "
            f"of these rows{f', and held {before:.1%} of the test rows' if before else ''}."
        )
    return lines


def _compared(found: Comparison, label: str) -> str:
    def with_noise(error: float, standard_error: float | None) -> str:
        noise = f" ± {cell_text(float(f'{2 * standard_error:.2g}'))}" if standard_error else ""
        return cell_text(error) + noise

    case = "" if found.case == "all" else f" of {found.case}"
    before = found.reference_error
    change = f" ({found.error / before - 1:+,.0%})" if before > 0 else ""
    return (
        f"On {counted(found.rows, 'row')}{case}, {label} is "
        f"{with_noise(found.error, found.standard_error)}, against "
        f"{with_noise(before, found.reference_standard_error)} on the {found.reference_part} "
        f"rows{change}."
    )


def text_lines(evaluation: Evaluation) -> list[str]:
    lines = [headline(evaluation), *findings(evaluation), *evaluation.notes]
    if not evaluation.worst_segments:
        return lines
    table = [["Worst segments", "", "rows", evaluation.metric_label, "actual", "predicted"]]
    for segment in evaluation.worst_segments:
        figures = (segment.rows, segment.error, segment.actual, segment.predicted)
        table.append([segment.column[:40], segment.values[:40], *map(cell_text, figures)])
    return [*lines, "", aligned(table)]


def page(evaluation: Evaluation, sample: Sample) -> str:
    def figures() -> Iterator[tuple[str, Figure]]:
        against_actual = plots.predicted_against_actual(sample.predicted, evaluation.target)
        yield "predicted_against_actual", against_actual
        yield "residuals", plots.residuals(sample.predicted)

    return render(
        "report_monitoring.html",
        evaluation=evaluation,
        headline=headline(evaluation),
        findings=findings(evaluation),
        examined=len(sample.rows),
        pictures=pictures(figures()),
    )
