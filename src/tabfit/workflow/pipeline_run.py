"""Recording the pipeline's model in a store that lacks its run: a clone's, or a new server's."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING

from mlflow.entities import ViewType

from tabfit.evaluation.outcome import Outcome
from tabfit.predictor.storage import load_predictor, save_predictor
from tabfit.settings.project import MODEL, RESULTS, TRAINING
from tabfit.terminal import note
from tabfit.tracking import tags
from tabfit.tracking.registry import OUTCOME, ROWS
from tabfit.tracking.runs import RunLog
from tabfit.tracking.store import FINISHED, Store, unless_absent
from tabfit.workflow.recording import Job, describe_run, log_training, run_tags

if TYPE_CHECKING:
    from tabfit.workflow.trials import Trained

RUN = "run.json"
REPORT_FILES = ("metrics.json", "curves.csv", "report.html", "plots/*.png")


def save_training(trained: "Trained", job: Job, folder: Path) -> None:
    """All that a run is made of, but the final model."""
    save_predictor(trained.predictor, folder)
    (folder / OUTCOME).write_text(trained.outcome.model_dump_json(), encoding="utf-8")
    (folder / ROWS).write_bytes(job.inputs.row_record(trained.predictions).to_bytes())
    stored = {"tags": run_tags(job), "ended": int(time.time() * 1000)}
    (folder / RUN).write_text(json.dumps(stored), encoding="utf-8")


def has_training(project: Path) -> bool:
    return (project / TRAINING / RUN).exists() and (project / MODEL).is_dir()


def record_training(store: Store, project: Path) -> None:
    """Unless the project's experiment has its run already, or the user has deleted it."""
    folder = project / TRAINING
    outcome = Outcome.model_validate_json((folder / OUTCOME).read_bytes())
    first_id, stored = outcome.run_id, json.loads((folder / RUN).read_bytes())
    with store.lock(), store.writing():
        if _is_known(store, first_id):
            return
        final = load_predictor(project / MODEL)
        if final.spec.run_id != first_id:  # An interrupted `dvc repro` or `dvc pull`.
            return
        tagged = stored["tags"] | {tags.FIRST_RUN: first_id}
        run = RunLog.start(store, store.experiment_id(), outcome.run_name, tagged, stored["ended"])
        with run.ended_by_errors():
            describe_run(run, outcome.settings, tagged[tags.DATA_DIGEST])
            run.log_files({ROWS: (folder / ROWS).read_bytes()} | _report(project, outcome))
            run.tag(tags.ROWS, run.id)
            log_training(run, outcome, final, None, load_predictor(folder))
            store.client.set_terminated(run.id, "FINISHED", stored["ended"])
    note(f"Recorded the pipeline's model, which this store lacked, as run {run.id}.")


def _is_known(store: Store, run_id: str) -> bool:
    if not (experiment := store.client.get_experiment_by_name(store.experiment_name)):
        return False
    with unless_absent():
        info = store.client.get_run(run_id).info
        if (info.status, info.experiment_id) == ("FINISHED", experiment.experiment_id):
            return True
    query = f"{FINISHED} and tags.`{tags.FIRST_RUN}` = '{run_id}'"
    return bool(store.client.search_runs([experiment.experiment_id], query, ViewType.ALL, 1))


def _report(project: Path, outcome: Outcome) -> dict[str, bytes]:
    """The files of the `evaluate` stage, if they are of this training."""
    results = project / RESULTS
    paths = [path for pattern in REPORT_FILES for path in results.glob(pattern)]
    files = {path.relative_to(results).as_posix(): path.read_bytes() for path in paths}
    return files if outcome.run_id.encode() in files.get("report.html", b"") else {}
