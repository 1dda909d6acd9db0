"""`tabfit evaluate`."""

import json
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from mlflow.entities import Run

from tabfit.cli.predict import reading_settings
from tabfit.errors import TabfitError
from tabfit.evaluation.monitoring import evaluate_source
from tabfit.evaluation.reference import built_in_metrics
from tabfit.evaluation.report_monitoring import page, text_lines
from tabfit.files import replacing
from tabfit.metrics import Metric
from tabfit.objectives import ranking_metric
from tabfit.predictor.predictor import Predictor
from tabfit.settings.digests import file_digest
from tabfit.settings.project import EVALUATION, project_folder
from tabfit.terminal import note, say
from tabfit.tracking import store_errors
from tabfit.tracking.monitoring import record_evaluation, reference_in
from tabfit.tracking.references import load
from tabfit.tracking.store import Store

DECAYED = 3
NO_REFERENCE = (
    "There is no test error to compare with: the model had no held-out rows, or it is of "
    "tabfit 0.1.0 and its run is out of reach."
)


def evaluate(arguments: Namespace) -> int:
    reading, predictor = reading_settings(arguments), load(arguments.model)
    source = predictor.open(arguments.file, reading)
    store, trained = _training_run(predictor)
    if trained and not predictor.spec.reference:
        predictor = predictor.with_reference(reference_in(trained))
    evaluation, sample = evaluate_source(predictor, source, reading, _project_metric(predictor))
    if not predictor.spec.reference:
        evaluation.notes.insert(0, NO_REFERENCE)

    # The verdict stands even if it can be written nowhere.
    html, path = page(evaluation, sample), project_folder() / EVALUATION
    try:
        with replacing(path) as draft:
            draft.write_bytes(html.encode())
        places = [
            f"The page: {path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path}"
        ]
    except OSError as error:
        places = [f"The page was not written: {error}"]
    try:
        if store and trained:
            digest = file_digest(arguments.file) if arguments.file.is_file() else "none"
            with store.writing():
                evaluation.run_id = record_evaluation(
                    store, trained, evaluation, html, str(arguments.file), digest
                )
            places.append(f"Recorded as run {evaluation.run_id}.")
    except TabfitError as error:
        places.append(f"Not recorded. {error}")
    if arguments.json:
        say(json.dumps(evaluation.model_dump(), indent=1))
    else:
        say(*text_lines(evaluation))
    note(*places)
    return DECAYED if evaluation.decayed else 0


def _training_run(predictor: Predictor) -> tuple[Store | None, Run | None]:
    """A bare model folder has neither."""
    if not (run_id := predictor.spec.run_id):
        return None, None
    note(f"Using {predictor.spec.label}.")
    try:
        with store_errors():
            store = Store(create=False)
            if run := store.run(run_id):
                return store, run
        note("That run is not in the store, so this evaluation is not recorded.")
    except TabfitError as error:
        note(f"This evaluation is not recorded. {error}")
    return None, None


def _project_metric(predictor: Predictor) -> Metric | None:
    """The project's metric, if the model is ranked by one that tabfit does not know by itself."""
    reference = predictor.spec.reference
    if reference and reference.profiles[0].metric not in built_in_metrics(predictor):
        from tabfit.settings.compose import Composer

        with suppress(TabfitError):
            return ranking_metric(Composer(project_folder()).compose())
    return None
