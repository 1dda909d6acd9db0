"""Recording a training as an MLflow run, so that no failure of the store loses its model."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import numpy as np
import yaml

from tabfit.errors import TabfitError
from tabfit.evaluation.outcome import Outcome
from tabfit.evaluation.row_record import RowRecord
from tabfit.files import replacing
from tabfit.objectives import ranking_metric
from tabfit.predictor.predictor import Predictor
from tabfit.predictor.storage import save_predictor
from tabfit.settings.project import scratch_folder
from tabfit.settings.schema import Settings
from tabfit.terminal import without_passwords
from tabfit.tracking import tags
from tabfit.tracking.model_folder import write_model
from tabfit.tracking.registry import OUTCOME, ROWS
from tabfit.tracking.runs import RunLog
from tabfit.tracking.store import Store
from tabfit.workflow.inputs import Inputs


@dataclass(frozen=True)
class Job:
    """What is known of a training before it starts."""

    settings: Settings
    inputs: Inputs
    fingerprint: str
    name: str
    command: str
    parent_id: str | None = None


def run_tags(job: Job) -> dict[str, str]:
    settings, inputs = job.settings, job.inputs
    tagged = {
        tags.FINGERPRINT: job.fingerprint,
        tags.TASK: inputs.task,
        tags.METRIC: ranking_metric(settings).key,
        tags.DATA_DIGEST: inputs.data_digest,
        tags.SPLIT: inputs.prepared.split.description,
    }
    if warnings := inputs.dataset.metadata.warnings:
        tagged[tags.WARNING] = tagged[tags.NOTE] = " ".join(warnings)
    if leak := inputs.dataset.metadata.leak:
        tagged[tags.LEAK] = json.dumps(leak, ensure_ascii=False)
    if inputs.prepared.split.needs_refit:
        tagged[tags.REFITTED] = "false"
    if job.parent_id:
        tagged[tags.PARENT] = job.parent_id
    return tagged


def start_run(store: Store, job: Job) -> RunLog:
    experiment_id = store.experiment_id(job.settings.tracking.experiment)
    run = RunLog.start(store, experiment_id, job.name, run_tags(job))
    describe_run(run, job.settings, job.inputs.data_digest)
    return run


def describe_run(run: RunLog, settings: Settings, data_digest: str) -> None:
    run.log(params=settings.flat())
    run.log_data(settings.data.path, data_digest)


def check_uploads(run: RunLog, settings: Settings) -> None:
    """Upload the settings, and so find out before training whether the store takes files."""
    try:
        with run.store.writing():
            run.log_texts({"config.yaml": settings_yaml(settings)})
    except TabfitError as error:
        raise TabfitError(f"{error} Nothing was trained, as no model could be uploaded.") from None


def settings_yaml(settings: Settings) -> str:
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)  # A sweep writes one for each trial.
    return yaml.dump(settings.model_dump(), Dumper=dumper, allow_unicode=True, sort_keys=False)


class Recorder:
    """Records finished trainings. Once a server has failed, it uses the project's own store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.fallback_note: str | None = None
        self._row_holders: dict[tuple[str, RowRecord], str] = {}

    def record(
        self,
        job: Job,
        outcome: Outcome,
        predictor: Predictor,
        run: RunLog | None = None,
        folder: Path | None = None,
        scored: Predictor | None = None,
        predictions: np.ndarray | None = None,
    ) -> None:
        """In `run` or in a new one, whose id goes into `outcome`. `folder` gets the model too.

        `scored` is the fit before the refit, if there was one; `predictions` are held out, by row.
        """
        rows = job.inputs.row_record(predictions)

        def log(run: RunLog) -> None:
            # A sweep's trials share the record of their rows, which can be large.
            if (key := (run.store.uri, rows)) not in self._row_holders:
                run.log_files({ROWS: rows.to_bytes()})
                self._row_holders[key] = run.id
            run.tag(tags.ROWS, self._row_holders[key])
            log_training(run, outcome, predictor, folder, scored)

        outcome.command = without_passwords(job.command)
        with _saved_meanwhile(predictor):
            self._in_run(job, run, log)

    def record_failure(self, job: Job, error: TabfitError) -> None:
        self._in_run(job, None, lambda run: run.tag(tags.ERROR, str(error)), "FAILED")

    def _in_run(
        self, job: Job, run: RunLog | None, log: Callable[[RunLog], None], status: str = "FINISHED"
    ) -> None:
        try:
            with self._store.writing():
                run = run or start_run(self._store, job)
                with run.active(status):
                    log(run)
        except TabfitError as error:
            if self._store.is_local:
                raise
            named_by, self._store = self._store.named_by, Store(local=True)
            self.fallback_note = (
                f"{error} What was trained is recorded in the project's own store; unset "
                f"{named_by} to use it."
            )
            self._in_run(job, None, log, status)


def replace_model(store: Store, run_id: str, refitted: Predictor) -> None:
    with _saved_meanwhile(refitted), store.writing():
        if run := RunLog.reopen(store, run_id):
            _log_model(run, refitted)
            run.tag(tags.REFITTED, "true")


@contextmanager
def _saved_meanwhile(predictor: Predictor) -> Iterator[None]:
    """Keep the model on this disk until the block, which uploads it, has succeeded."""
    folder = scratch_folder() / "unrecorded" / uuid4().hex[:12]
    with replacing(folder) as draft:
        save_predictor(predictor, draft)
    try:
        yield
    except TabfitError as error:
        raise TabfitError(f"{error} The model is kept, and --model takes it: {folder}") from None
    shutil.rmtree(folder)


def _log_model(run: RunLog, predictor: Predictor, folder: Path | None = None) -> str:
    predictor = predictor.with_run(run.id, run.name)
    with TemporaryDirectory() as temporary:
        folder = folder or Path(temporary, "model")
        with replacing(folder) as draft:
            write_model(predictor, draft)
        return run.log_model(folder)


def log_training(
    run: RunLog,
    outcome: Outcome,
    predictor: Predictor,
    folder: Path | None,
    scored: Predictor | None,
) -> None:
    outcome.run_id, outcome.run_name = run.id, run.name
    if outcome.refitted and scored:  # First, as the last that is logged is the run's model.
        run.tag(tags.SCORED_MODEL, _log_model(run, scored))
    model_id = _log_model(run, predictor, folder)
    texts = {
        "config.yaml": settings_yaml(outcome.settings),
        OUTCOME: outcome.model_dump_json(),
        "network.txt": predictor.network.summary(),
    }
    if coefficients := predictor.coefficients():
        named = {"intercept": coefficients[1], "slopes": coefficients[0]}
        texts["coefficients.json"] = json.dumps(named, indent=1, ensure_ascii=False)
    run.log_texts(texts)
    run.log_curves(outcome.curves, outcome.metrics["train_seconds"])
    run.log(outcome.metrics)
    if outcome.refitted:
        run.tag(tags.REFITTED, "true")
    else:
        run.tag(tags.SCORED_MODEL, model_id)
