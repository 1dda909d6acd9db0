"""The DVC stages. Each imports only what it needs, as start-up is most of a small run."""

import json
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabfit.files import copy_linked_files, replacing
from tabfit.settings import project
from tabfit.terminal import printable, say

if TYPE_CHECKING:
    from tabfit.settings.schema import Settings
    from tabfit.workflow.inputs import Inputs

OUTCOME = project.TRAINING / "outcome.json"
HELD_OUT = project.TRAINING / "predictions.npy"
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
    trained = training.train(Store(), settings, inputs, job.name, job.command, project.MODEL)
    with replacing(project.TRAINING) as draft:
        save_training(trained, job, draft)
        np.save(draft / HELD_OUT.name, trained.predictions)
    say(f"Trained {trained.outcome.run_name} (run {trained.outcome.run_id}).")


def evaluate() -> None:
    import numpy as np

    from tabfit.evaluation.outcome import Outcome
    from tabfit.evaluation.row_predictions import write_predictions
    from tabfit.predictor.storage import load_predictor
    from tabfit.workflow import reporting

    outcome, inputs = Outcome.model_validate_json(OUTCOME.read_bytes()), _inputs()
    scored = load_predictor(project.TRAINING)
    files = reporting.evaluate(outcome, scored, inputs)
    summary = "\n".join([*reporting.summary(outcome, scored, inputs), NEXT_STEPS])
    summary_file = {"summary.txt": f"{printable(summary)}\n".encode()}
    reporting.write_results(files | summary_file, project.RESULTS)
    with replacing(project.PREDICTIONS) as draft:
        predictions = np.load(HELD_OUT, mmap_mode="r")
        write_predictions(predictions, inputs.dataset, inputs.prepared.table, draft)
    project.keep_out_of_git(project.PREDICTIONS)
    reporting.add_to_run(outcome, files)
    copy_linked_files(project.MODEL)  # DVC links them once `train` has ended.
    say(summary)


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
