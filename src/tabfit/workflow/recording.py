"""What goes into a training's MLflow run."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from tabfit.evaluation.outcome import Outcome
from tabfit.files import replacing
from tabfit.predictor.predictor import Predictor
from tabfit.settings.schema import Settings
from tabfit.tracking import tags
from tabfit.tracking.model_folder import write_model
from tabfit.tracking.registry import OUTCOME
from tabfit.tracking.runs import RunLog
from tabfit.tracking.store import Store
from tabfit.workflow.inputs import Inputs, fingerprint
from tabfit.workflow.trials import needs_refit


def start_run(
    store: Store, settings: Settings, inputs: Inputs, name: str, parent_id: str | None = None
) -> RunLog:
    own = {
        tags.FINGERPRINT: fingerprint(settings, inputs.data_digest),
        tags.TASK: inputs.task,
        tags.DATA_DIGEST: inputs.data_digest,
        tags.SPLIT: inputs.prepared.split.description,
    }
    if warnings := inputs.dataset.metadata.warnings:
        own[tags.WARNING] = own[tags.NOTE] = " ".join(warnings)
    if needs_refit(inputs.prepared):
        own[tags.REFITTED] = "false"
    if parent_id:
        own[tags.PARENT] = parent_id
    run = RunLog.start(store, store.experiment_id(settings.tracking.experiment), name, own)
    run.log(params=settings.flat())
    run.log_data(settings.data.path, inputs.data_digest)
    return run


def _log_model(run: RunLog, predictor: Predictor, folder: Path | None = None) -> str:
    predictor.spec.run_id, predictor.spec.run_name = run.id, run.name
    with TemporaryDirectory() as temporary:
        folder = folder or Path(temporary, "model")
        with replacing(folder) as draft:
            write_model(predictor, draft)
        return run.log_model(folder)


def replace_model(run: RunLog, refitted: Predictor) -> None:
    _log_model(run, refitted)
    run.tag(tags.REFITTED, "true")


def record(run: RunLog, outcome: Outcome, predictor: Predictor, folder: Path | None = None) -> None:
    """Log the outcome and the model. The model is saved to `folder` first, if one is given."""
    outcome.run_id, outcome.run_name = run.id, run.name
    model_id = _log_model(run, predictor, folder)
    settings = yaml.safe_dump(outcome.settings.model_dump(), allow_unicode=True, sort_keys=False)
    texts = {
        "config.yaml": settings,
        OUTCOME: outcome.model_dump_json(),
        "network.txt": predictor.network.summary(),
    }
    if coefficients := predictor.coefficients():
        named = {"intercept": coefficients[1], "slopes": coefficients[0]}
        texts["coefficients.json"] = json.dumps(named, indent=1, ensure_ascii=False)
    run.log_files({name: text.encode() for name, text in texts.items()})
    run.log_curves(outcome.curves, outcome.metrics["train_seconds"])
    run.log(outcome.metrics)
    if outcome.refitted:
        run.tag(tags.REFITTED, "true")
    else:
        run.tag(tags.SCORED_MODEL, model_id)
