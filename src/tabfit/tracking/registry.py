"""Runs and models in the store, and which one is the champion."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from tabfit.errors import TabfitError
from tabfit.evaluation.outcome import Outcome
from tabfit.predictor.predictor import Predictor
from tabfit.predictor.storage import load_predictor
from tabfit.settings.project import project_folder
from tabfit.table.summary import cell_text
from tabfit.tracking.ranking import TASK_TAG, ranking_error
from tabfit.tracking.runs import MODEL_TAG, SCORED_TAG
from tabfit.tracking.store import Store

CHAMPION = "champion"
WINNER_TAG = "tabfit.winner"
OUTCOME = "outcome.json"


def find_run(store: Store, reference: str) -> Run:
    """A finished run by its id or the start of it. A sweep's id stands for its winner."""
    if reference == CHAMPION:
        run = champion_run(store, registered_name(store))
    elif reference == "latest":
        run = store.newest("attributes.status = 'FINISHED'")
        if run and (parent := store.run(run.data.tags.get("mlflow.parentRunId", "none"))):
            run = parent if WINNER_TAG in parent.data.tags else run
    elif len(reference) == 32:
        run = store.run(reference)
    else:
        matches = [own for own in store.runs() if own.info.run_id.startswith(reference)]
        run = matches[0] if len(matches) == 1 else None
    if run and WINNER_TAG in run.data.tags:
        first, *others = run.data.tags[WINNER_TAG].split()
        if others:
            raise TabfitError(
                "That sweep has a winner for each table or split. Name one: "
                f"{run.data.tags[WINNER_TAG]}"
            )
        run = store.run(first)
    if run is None:
        hint = (
            "`tabfit promote` makes one" if reference == CHAMPION else "`tabfit compare` lists them"
        )
        raise TabfitError(f"There is no run {reference!r}; {hint}.")
    if run.info.status != "FINISHED" or MODEL_TAG not in run.data.tags:
        raise TabfitError(f"Run {run.info.run_id} did not finish, so it has no model.")
    return run


def chosen_run(store: Store, reference: str | None) -> Run:
    """By default the best trial of the last sweep or, if there was none, the latest run."""
    if reference:
        return find_run(store, reference)
    sweeps = list(store.runs(f"tags.`{WINNER_TAG}` != ''"))
    last = max(sweeps, key=lambda run: run.info.end_time or 0, default=None)
    return find_run(store, last.info.run_id if last else "latest")


def load_stored(store: Store, reference: str, as_scored: bool = False) -> Predictor:
    """`as_scored` takes a trial's first model, not the one refitted with the test rows."""
    client = store.client
    try:
        if not reference.startswith("models:/"):
            run = find_run(store, reference.removeprefix("runs:/").partition("/")[0])
            model_id = run.data.tags.get(
                SCORED_TAG if as_scored else MODEL_TAG, run.data.tags[MODEL_TAG]
            )
            location = client.get_logged_model(model_id).artifact_location
        elif match := re.fullmatch(r"models:/(.+)([@/])([^@/]+)", reference):
            name, mark, version = match.groups()
            if mark == "@":
                version = client.get_model_version_by_alias(name, version).version
            elif version == "latest":
                version = max(
                    (own.version for own in client.get_registered_model(name).latest_versions),
                    key=int,
                )
            location = client.get_model_version_download_uri(name, str(version))
        else:
            location = client.get_logged_model(reference.removeprefix("models:/")).artifact_location
        with TemporaryDirectory() as folder:
            repository = get_artifact_repository(location, store.uri, store.uri)
            return load_predictor(Path(repository.download_artifacts("", folder)))
    except MlflowException as error:
        raise TabfitError(f"Cannot load {reference}: {error.message}") from None


def load_outcome(store: Store, run: Run) -> Outcome:
    with TemporaryDirectory() as folder:
        path = store.client.download_artifacts(run.info.run_id, OUTCOME, folder)
        return Outcome.model_validate_json(Path(path).read_bytes())


def registered_name(store: Store, run: Run | None = None) -> str:
    """A model is registered under the name of its MLflow experiment."""
    if run:
        return store.client.get_experiment(run.info.experiment_id).name
    from tabfit.settings.compose import Composer

    return Composer(project_folder()).compose().tracking.experiment


def champion_run(store: Store, name: str) -> Run | None:
    try:
        return store.run(store.client.get_model_version_by_alias(name, CHAMPION).run_id or "")
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            return None
        raise


def check_promotion(store: Store, run: Run) -> None:
    """By validation error. Test error never selects."""
    part, error = ranking_error(run)
    rivals = {"the mean": run.data.metrics[f"baseline_mean_{part}_rmse"]}
    champion = champion_run(store, registered_name(store, run))
    if champion and champion.data.tags.get(TASK_TAG) == run.data.tags[TASK_TAG]:
        rivals[f"the champion, {champion.info.run_name}"] = ranking_error(champion)[1]
    for label, rival in rivals.items():
        if error > rival:
            raise TabfitError(
                f"Not promoted: {run.info.run_name} has {part}_rmse {cell_text(error)}, and loses "
                f"to {label} ({cell_text(rival)}). --force promotes it all the same."
            )


def promote(store: Store, run: Run) -> str:
    """Register the run's model as the champion, and return the URI that names it."""
    client, name, model_id = store.client, registered_name(store, run), run.data.tags[MODEL_TAG]
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    location = client.get_logged_model(model_id).artifact_location
    version = client.create_model_version(name, location, run.info.run_id, model_id=model_id)
    client.set_registered_model_alias(name, CHAMPION, version.version)
    return f"models:/{name}@{CHAMPION}"
