"""The costly part of judging a model: its plots and the report."""

import csv
import io
import json
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from tabfit.errors import TabfitError
from tabfit.evaluation.diagnostics import Validation
from tabfit.evaluation.outcome import Outcome
from tabfit.evaluation.verdict import summary_lines
from tabfit.files import replacing
from tabfit.predictor.predictor import Predictor
from tabfit.terminal import note
from tabfit.tracking import store_errors, tags
from tabfit.workflow.inputs import Inputs

if TYPE_CHECKING:
    from tabfit.tracking.store import Store

SHOWN_COEFFICIENTS = 4


def evaluate(
    outcome: Outcome, scored: Predictor, inputs: Inputs, validation: Validation | None = None
) -> dict[str, bytes]:
    """The result files, by name."""
    report = resolve_name(scored.report)(
        outcome, scored, inputs.prepared, inputs.dataset, validation
    )
    return {
        "metrics.json": json.dumps(outcome.repeatable_metrics, indent=1).encode(),
        "curves.csv": _curves_csv(outcome).encode(),
        "report.html": report.html().encode(),
        **{f"plots/{name}.png": picture.png for name, picture in report.pictures.items()},
    }


def write_results(files: dict[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)


def add_to_run(outcome: Outcome, files: dict[str, bytes], opened: "Store | None" = None) -> None:
    """Upload the report. The results stand without the run, which may have been deleted since."""
    from tabfit.tracking.runs import RunLog
    from tabfit.tracking.store import Store

    for local in (False, True):  # A run that its server refused is in the project's store.
        with suppress(TabfitError), store_errors():
            store = opened if opened and not local else Store(create=False, local=local)
            with store.writing():
                if run := RunLog.reopen(store, outcome.run_id):
                    known = store.client.get_run(run.id).data.metrics
                    run.log_files(files)
                    run.log({k: value for k, value in outcome.metrics.items() if k not in known})
                    run.tag(tags.REPORTED, "true")
                    return
    note(f"Run {outcome.run_id} is deleted or out of reach, so the report was not added to it.")


def summary(outcome: Outcome, scored: Predictor, inputs: Inputs) -> list[str]:
    lines = summary_lines(outcome)
    slopes, intercept = scored.coefficients() or ({}, 0)
    if 0 < len(slopes) <= SHOWN_COEFFICIENTS:
        terms = ", ".join(f"{name} {slope:.5g}" for name, slope in slopes.items())
        lines.append(f"Coefficients: {terms}, intercept {intercept:.5g}.")
    return lines + [f"Warning: {warning}" for warning in inputs.dataset.metadata.warnings]


def _curves_csv(outcome: Outcome) -> str:
    train = outcome.curves["train_loss"]
    validation = dict(outcome.curves.get("val_loss", []))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["step", "train_loss", "val_loss"])
    writer.writerows((step, loss, validation.get(step, "")) for step, loss in train)
    return text.getvalue()
