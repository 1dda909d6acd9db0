"""One tracked training, which survives an interruption and a tracking server that goes down."""

import sys
import zipfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import joblib

from tabfit.fitting.train import Diverged
from tabfit.models import build_model
from tabfit.predictor.predictor import Predictor
from tabfit.settings.project import scratch_folder
from tabfit.settings.schema import Settings
from tabfit.terminal import note, progress_bar
from tabfit.tracking import tags
from tabfit.tracking.runs import LiveCurves, RunLog
from tabfit.tracking.store import Store
from tabfit.training.callbacks import Monitors
from tabfit.training.trainer import accelerator, has_user_hooks
from tabfit.workflow.inputs import Inputs, fingerprint
from tabfit.workflow.recording import Job, Recorder, check_uploads, start_run
from tabfit.workflow.trials import Trained, add_costly_baselines, refit, train_trials
from tabfit.workflow.worker import meanwhile

# Up to so many, two fits at once take little memory.
SMALL_CELLS = 1_000_000


def train(
    store: Store,
    settings: Settings,
    inputs: Inputs,
    name: str,
    command: str,
    folder: Path | None = None,
) -> Trained:
    """Train and record. Returns the model as scored; the run and `folder` get the final one."""
    build_model(settings)  # It checks its settings, so that a mistake leaves no run behind.
    job = Job(settings, inputs, fingerprint(settings, inputs.data_digest), name, command)
    with store.lock(), store.writing():
        store.experiment_id(settings.tracking.experiment)
        run = _interrupted_run(store, job) or start_run(store, job)
    recorder = Recorder(store)
    with run.ended_by_errors():
        check_uploads(run, settings)
        trained, final = _train(run, settings, inputs)
    recorder.record(
        job, trained.outcome, final, run, folder, trained.predictor, trained.predictions
    )
    if recorder.fallback_note:
        note(recorder.fallback_note)
    for path in _checkpoints(run.id):
        path.unlink(missing_ok=True)
    return trained


def _train(run: RunLog, settings: Settings, inputs: Inputs) -> tuple[Trained, Predictor]:
    first, second = _checkpoints(run.id)
    refitting = inputs.prepared.split.needs_refit
    at_once = refitting and _can_refit_meanwhile(settings, inputs)
    with ExitStack() as stack:
        bar = stack.enter_context(progress_bar("Training", total=1 + refitting - at_once))
        monitors = Monitors(None, None if at_once else bar.update, second)
        refitted: Callable[[], Predictor] = partial(refit, inputs.prepared, settings, monitors)
        if at_once:
            refitted = stack.enter_context(meanwhile(refitted))
        monitors = Monitors(LiveCurves(run), bar.update, first)
        (trained,) = train_trials(inputs.dataset, [settings], monitors, predicts_rows=True)
        if isinstance(trained, Diverged):
            raise trained
        inputs.dataset.release_memory()
        add_costly_baselines(trained.outcome, inputs)
        inputs.dataset.release_memory()
        if not refitting:
            return trained, trained.predictor
        trained.outcome.refitted = True
        return trained, refitted().with_reference(trained.predictor.spec.reference)


def _can_refit_meanwhile(settings: Settings, inputs: Inputs) -> bool:
    """A small table leaves a core idle. A user's loggers and profiler expect one fit at a time."""
    trainer = settings.trainer
    return (
        sys.platform == "linux"
        and joblib.cpu_count() > 1
        and inputs.dataset.x.size <= SMALL_CELLS
        and accelerator(trainer) == "cpu"
        and not (has_user_hooks(trainer) or trainer.get("profiler"))
    )


def _checkpoints(run_id: str) -> list[Path]:
    return [scratch_folder() / "checkpoints" / f"{run_id}-{part}.ckpt" for part in ("fit", "refit")]


def _interrupted_run(store: Store, job: Job) -> RunLog | None:
    same = f"tags.`{tags.FINGERPRINT}` = '{job.fingerprint}'"
    stopped = (f"attributes.status != '{status}'" for status in ("FINISHED", "RUNNING"))
    for run in store.runs(same, *stopped):
        if [path for path in _checkpoints(run.info.run_id) if _is_whole(path)]:
            note(f"Resuming run {run.info.run_id} from its checkpoint.")
            return RunLog.reopen(store, run.info.run_id, running=True)
    return None


def _is_whole(checkpoint: Path) -> bool:
    """Whether it can be resumed from. A damaged one, whatever error it gives, is removed."""
    if not checkpoint.exists():
        return False
    with suppress(Exception), zipfile.ZipFile(checkpoint) as archive:
        if archive.testzip() is None:
            return True
    note(f"The checkpoint {checkpoint.name} is damaged, so that training starts again.")
    checkpoint.unlink()
    return False
