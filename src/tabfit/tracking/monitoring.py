"""An evaluation as an MLflow run, linked to the model that it scored."""

import math
import re
import time
from typing import TYPE_CHECKING

from mlflow.entities import LoggedModelInput, Metric, Run

from tabfit.evaluation.decay import reference_of_run
from tabfit.predictor.reference import Reference
from tabfit.terminal import without_passwords
from tabfit.tracking import tags
from tabfit.tracking.runs import RunLog
from tabfit.tracking.store import Store
from tabfit.tracking.versions import version_uri

if TYPE_CHECKING:
    from tabfit.evaluation.monitoring import Evaluation

FIGURES = {"rows", "error", "reference_error", "rmse", "mae", "bias", "coverage", "decayed"}


def reference_in(run: Run) -> Reference | None:
    """For a model of 0.1.0, which stores no errors."""
    size = re.search(r"([\d,]+) test", run.data.tags.get(tags.SPLIT, ""))
    return reference_of_run(run.data.metrics, int(size[1].replace(",", ""))) if size else None


def record_evaluation(
    store: Store, trained: Run, evaluation: "Evaluation", page: str, path: str, digest: str
) -> str:
    """Returns the new run's id. It lacks the tag of trainings, so it is never `latest`."""
    client, experiment = store.client, trained.info.experiment_id
    versions = client.search_model_versions(f"run_id = '{trained.info.run_id}'")
    verdict = {True: "true", False: "false", None: "unknown"}[evaluation.decayed]
    tagged = {tags.EVALUATED_RUN: trained.info.run_id, tags.DECAYED: verdict}
    if versions:
        tagged[tags.EVALUATED_VERSIONS] = " ".join(map(version_uri, versions))
    name = without_passwords(f"evaluate {evaluation.file} · {trained.info.run_name}")[:200]
    created = client.create_run(experiment, tags=tagged, run_name=name)
    run = RunLog(store, created.info.run_id, experiment, name)
    with run.active():
        if model_id := trained.data.tags.get(tags.MODEL):
            client.log_inputs(run.id, models=[LoggedModelInput(model_id)])
        run.log_data(path, digest)
        run.log(params={"file": path, "metric": evaluation.metric})
        figures, now = evaluation.model_dump(include=FIGURES).items(), int(time.time() * 1000)
        metrics = [
            Metric(f"new_{key}", float(value), now, 0, model_id=model_id)
            for key, value in figures
            if value is not None and math.isfinite(value)
        ]
        client.log_batch(run.id, metrics)
        stored = evaluation.model_copy(update={"run_id": run.id}).model_dump_json(indent=1)
        run.log_files({"evaluation.json": stored.encode(), "evaluation.html": page.encode()})
        for version in versions:
            for key, value in ((tags.DECAYED, verdict), (tags.EVALUATION, run.id)):
                client.set_model_version_tag(version.name, version.version, key, value)
    return run.id
