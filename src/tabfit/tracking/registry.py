"""Runs and models in the store, and which one is the champion."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from tabfit.errors import TabfitError
from tabfit.evaluation.outcome import BASELINES, Outcome
from tabfit.objectives import Objective
from tabfit.table.summary import cell_text
from tabfit.tracking import store_errors, tags
from tabfit.tracking.ranking import error_name, metric_key, run_error
from tabfit.tracking.store import FINISHED, Store, unless_absent

CHAMPION = "champion"
OUTCOME = "outcome.json"
WORK = (tags.MODEL, tags.SWEEP)


def find_run(store: Store, reference: str) -> Run:
    """A finished run by its id or the start of it. A sweep's id stands for its winner."""
    if reference == CHAMPION:
        run = champion_run(store, champion_name(store))
    elif reference == "latest":
        run = _newest_work(store)
    elif len(reference) == 32:
        run = store.run(reference)
    else:
        matches = [run for run in store.runs() if run.info.run_id.startswith(reference)]
        run = matches[0] if len(matches) == 1 else None
    if run and tags.SWEEP in run.data.tags:
        run = _winner(store, run)
    if run is None:
        hint = "`tabfit compare` lists them"
        if reference == CHAMPION:
            hint = "`tabfit promote` makes one"
        raise TabfitError(f"There is no run {reference!r}; {hint}.")
    if run.info.status != "FINISHED" or tags.MODEL not in run.data.tags:
        raise TabfitError(f"Run {run.info.run_id} did not finish, so it has no model.")
    return run


def _winner(store: Store, sweep: Run) -> Run | None:
    if sweep.info.status != "FINISHED":
        raise TabfitError(
            f"{sweep.info.run_name!r} has not finished, so it has no winner. Run it again, "
            "or name a run; `tabfit compare` lists them."
        )
    winners = sweep.data.tags[tags.WINNERS].split()
    if len(winners) > 1:
        raise TabfitError(
            "That sweep has a winner for each table, split or metric. "
            f"Name one: {' '.join(winners)}"
        )
    return store.run(winners[0])


def _newest_work(store: Store) -> Run | None:
    """The run or the sweep that ended last."""
    found = (store.newest(FINISHED, f"tags.`{tag}` != ''", by="end_time") for tag in WORK)
    run = max(filter(None, found), key=lambda run: run.info.end_time or 0, default=None)
    return (run and store.run(run.data.tags.get(tags.PARENT, "none"))) or run


@contextmanager
def downloaded_model(store: Store, reference: str, as_scored: bool = False) -> Iterator[Path]:
    """A temporary copy of a model. `as_scored` takes a trial's first, not the refitted one."""
    with TemporaryDirectory() as folder:
        with store_errors():
            try:
                location = _model_location(store, reference, as_scored)
                repository = get_artifact_repository(location, store.uri, store.uri)
                downloaded = repository.download_artifacts("", folder)
            except MlflowException as error:
                raise TabfitError(f"Cannot load {reference}: {error.message}") from None
        if not Path(downloaded, "MLmodel").exists():
            raise TabfitError(
                f"The model of {reference} is gone from {location}. Restore it, or delete its run "
                "and train again."
            )
        yield Path(downloaded)


def _model_location(store: Store, reference: str, as_scored: bool) -> str:
    client = store.client
    if match := re.fullmatch(r"models:/(.+)([@/])([^@/]+)", reference):
        name, mark, version = match.groups()
        if mark == "@":
            version = client.get_model_version_by_alias(name, version).version
        elif version == "latest":
            versions = client.get_registered_model(name).latest_versions
            version = max((entry.version for entry in versions), key=int)
        return client.get_model_version_download_uri(name, str(version))
    model_id = reference.removeprefix("models:/")
    if model_id == reference:
        known = find_run(store, reference.removeprefix("runs:/").partition("/")[0]).data.tags
        model_id = (as_scored and known.get(tags.SCORED_MODEL)) or known[tags.MODEL]
    return client.get_logged_model(model_id).artifact_location


def load_outcome(store: Store, run: Run) -> Outcome:
    with TemporaryDirectory() as folder:
        with store_errors():
            path = store.client.download_artifacts(run.info.run_id, OUTCOME, folder)
        return Outcome.model_validate_json(Path(path).read_bytes())


def registered_name(experiment: str) -> str:
    """A model is registered under its experiment's name, less the marks that MLflow forbids."""
    return re.sub("[/:]", "-", experiment)


def name_of_run(store: Store, run: Run) -> str:
    return registered_name(store.client.get_experiment(run.info.experiment_id).name)


def champion_name(store: Store) -> str:
    """That of the project's default experiment, unless only another of its own has a champion."""
    if version_with_alias(store, default := registered_name(store.experiment_name)):
        return default
    names = (registered_name(experiment.name) for experiment in store.experiments())
    crowned = [name for name in names if version_with_alias(store, name)]
    return crowned[0] if len(crowned) == 1 else default


def version_with_alias(store: Store, name: str, alias: str = CHAMPION) -> ModelVersion | None:
    with unless_absent():
        return store.client.get_model_version_by_alias(name, alias)
    return None


def champion_run(store: Store, name: str) -> Run | None:
    with unless_absent():
        return store.run(store.client.get_model_version_by_alias(name, CHAMPION).run_id or "")
    return None


def check_promotion(store: Store, run: Run) -> list[str]:
    """Refuse a run that loses, by its own metric, to the best constant or to the champion.

    Returns notes on what could not be compared.
    """
    key, notes = metric_key(run), []
    figure, error = error_name(run.data.metrics, key), run_error(run, key)
    if error is None:
        raise TabfitError(
            f"Not promoted: {run.info.run_name} has no {figure}. --force promotes it."
        )
    constant = Objective.named(run.data.params["model.loss"]).constant_name
    rivals = {constant: run.data.metrics.get(f"baseline_mean_{figure}")}
    rivals[BASELINES["naive"]] = run.data.metrics.get(f"baseline_naive_{figure}")
    if champion := champion_run(store, name_of_run(store, run)):
        label = f"the champion, {champion.info.run_name}"
        if champion.data.tags.get(tags.TASK) != run.data.tags[tags.TASK]:
            notes.append(f"Not compared with {label}, which was scored on other rows.")
        elif (rival := run_error(champion, key)) is None:
            notes.append(f"Not compared with {label}, which has no score by {key}.")
        else:
            rivals[label] = rival
    for label, rival in rivals.items():
        if rival is not None and error > rival:
            raise TabfitError(
                f"Not promoted: {run.info.run_name} has {figure} {cell_text(error)}, and loses "
                f"to {label} ({cell_text(rival)}). --force promotes it all the same."
            )
    return notes


def promote(store: Store, run: Run) -> str:
    """Register the run's model as the champion, and return the URI that names it."""
    client, name, model_id = store.client, name_of_run(store, run), run.data.tags[tags.MODEL]
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    location = client.get_logged_model(model_id).artifact_location
    version = client.create_model_version(name, location, run.info.run_id, model_id=model_id)
    client.set_registered_model_alias(name, CHAMPION, version.version)
    return f"models:/{name}@{CHAMPION}"
