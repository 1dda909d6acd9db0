"""The DVC stages. Each imports only what it needs, as start-up is most of a small run."""

import json
import shutil
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabfit.files import copy_linked_files, replacing
from tabfit.settings import project
from tabfit.terminal import printable, say

if TYPE_CHECKING:
    from tabfit.settings.schema import Settings
    from tabfit.tracking.store import Store
    from tabfit.workflow.inputs import Inputs

OUTCOME = project.TRAINING / "outcome.json"
HELD_OUT = project.TRAINING / "predictions.npy"
DRAFTS = project.TRAINING.with_name("results")
SUMMARY = "summary.txt"
# A longer training gains little from drafting the results, and has more to lose by Ctrl-C.
SHORT_TRAINING_SECONDS = 30
NEXT_STEPS = (
    "Next: open results/report.html, browse runs with `tabfit ui`, or `tabfit predict FILE`."
)


def stage(arguments: Namespace) -> None:
    """`tabfit stage NAME`."""
    stages = (config, prepare, featurize, train, evaluate)
    next(function for function in stages if function.__name__ == arguments.name)()


def config() -> None:
    from tabfit.settings.compose import Composer
    from tabfit.settings.data_files import files_for_test, training_files
    from tabfit.settings.digests import data_digest, stage_digests
    from tabfit.settings.naming import describe
    from tabfit.settings.user_stages import follow_user_stages

    composer = Composer(Path.cwd())
    settings = composer.compose()
    tables = filter(None, (settings.data.path, settings.data.test_path))
    follow_user_stages(Path.cwd(), [project.data_file(path) for path in tables])
    copy_linked_files(project.MODEL)  # As `dvc pull` leaves them under cache.type=symlink.
    name, command = describe(settings, composer)
    digests = {"data": data_digest(settings.data)} | stage_digests(settings)
    resolved = settings.model_dump() | {
        "digests": digests,
        "run": {"name": name, "command": command},
    }
    project.keep_private(Path.cwd(), *training_files(settings.data), *files_for_test(settings.data))
    with replacing(project.SETTINGS) as draft:
        draft.write_bytes(json.dumps(resolved, indent=1).encode())


def prepare() -> None:
    from tabfit import prepared
    from tabfit.reading.folders import open_data

    settings = _settings()
    source = open_data(settings.data)
    with replacing(project.TABLE) as draft:
        result = prepared.prepare(source, settings, draft)
    say(*result.notes, result.split.description)


def featurize() -> None:
    from tabfit.features import dataset
    from tabfit.prepared import Prepared

    with replacing(project.FEATURES) as draft:
        about = dataset.featurize(Prepared.load(project.TABLE), _settings(), draft).metadata
    origins = about.features.origins
    if not any(step.is_exclusive for step in about.features.steps):
        say(f"Made {len(origins):,} features from {len(set(origins)):,} columns.")
    if lines := about.features.describe():
        say(*lines)


def train() -> None:
    import numpy as np

    from tabfit.tracking.store import Store
    from tabfit.workflow import training
    from tabfit.workflow.inputs import fingerprint
    from tabfit.workflow.pipeline_run import save_training
    from tabfit.workflow.recording import Job

    settings, inputs, run = _settings(), _inputs(), _resolved()["run"]
    job = Job(settings, inputs, fingerprint(settings, inputs.data_digest), **run)
    store = Store()
    trained = training.train(store, settings, inputs, job.name, job.command, project.MODEL)
    with replacing(project.TRAINING) as draft:
        save_training(trained, job, draft)
        np.save(draft / HELD_OUT.name, trained.predictions)
    say(f"Trained {trained.outcome.run_name} (run {trained.outcome.run_id}).")
    # Importing MLflow and matplotlib again would take `evaluate` longer than all its work.
    if trained.outcome.metrics["train_seconds"] < SHORT_TRAINING_SECONDS:
        with suppress(Exception):  # No reason to train again: `evaluate` retries, and reports it.
            _draft_results(store)


def evaluate() -> None:
    if not (drafted := _drafted_results()).is_dir():
        _draft_results()
    for file in sorted(path for path in drafted.rglob("*") if path.is_file()):
        with replacing(project.RESULTS / file.relative_to(drafted)) as draft:
            shutil.copyfile(file, draft)
    shutil.rmtree(DRAFTS)
    project.keep_out_of_git(project.PREDICTIONS)
    copy_linked_files(project.MODEL)  # DVC links them once `train` has ended.
    say((project.RESULTS / SUMMARY).read_text(encoding="utf-8").rstrip())


def _drafted_results() -> Path:
    """Where the results of this training, by this code, wait for `evaluate` to put in place."""
    run_id = json.loads(OUTCOME.read_bytes())["run_id"]
    return DRAFTS / f"{run_id}-{_resolved()['digests']['evaluate']}"


def _draft_results(store: "Store | None" = None) -> None:
    """Make the outputs of `evaluate`, and add the report to the run."""
    import numpy as np

    from tabfit.evaluation.outcome import Outcome
    from tabfit.evaluation.row_predictions import write_predictions
    from tabfit.predictor.storage import load_predictor
    from tabfit.workflow import reporting

    outcome, inputs = Outcome.model_validate_json(OUTCOME.read_bytes()), _inputs()
    scored = load_predictor(project.TRAINING)
    files = reporting.evaluate(outcome, scored, inputs)
    summary = "\n".join([*reporting.summary(outcome, scored, inputs), NEXT_STEPS])
    with replacing(_drafted_results()) as draft:
        reporting.write_results(files | {SUMMARY: f"{printable(summary)}\n".encode()}, draft)
        predictions, file = np.load(HELD_OUT, mmap_mode="r"), draft / project.PREDICTIONS.name
        write_predictions(predictions, inputs.dataset, inputs.prepared.table, file)
        reporting.add_to_run(outcome, files, store)


def _resolved() -> dict[str, Any]:
    return json.loads(project.SETTINGS.read_bytes())


def _settings() -> "Settings":
    from tabfit.settings.schema import Settings

    resolved = _resolved()
    return Settings.model_validate({key: resolved[key] for key in Settings.model_fields})


def _inputs() -> "Inputs":
    from tabfit.features.dataset import Dataset
    from tabfit.prepared import Prepared
    from tabfit.workflow.inputs import Inputs

    data_digest = _resolved()["digests"]["data"]
    return Inputs(Prepared.load(project.TABLE), Dataset.load(project.FEATURES), data_digest)
