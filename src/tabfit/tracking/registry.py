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
from tabfit.evaluation.outcome import Outcome
from tabfit.tracking import store_errors, tags
from tabfit.tracking.store import FINISHED, Store, unless_absent

CHAMPION, PREVIOUS = "champion", "previous"
OUTCOME, ROWS = "outcome.json", "rows.npz"
WORK = (tags.MODEL, tags.SWEEP)


def find_version(store: Store, reference: str) -> ModelVersion | None:
    """The version that `previous` or a `models:/NAME…` URI names. None for any other reference."""
    uri = f"models:/{champion_name(store)}@{PREVIOUS}" if reference == PREVIOUS else reference
    if not (match := re.fullmatch(r"models:/(.+)([@/])([^@/]+)", uri)):
        return None
    client, name, (mark, label) = store.client, registered_name(match[1]), match.groups()[1:]
    with unless_absent():
        if mark == "@":
            return client.get_model_version_by_alias(name, label)
        if label != "latest":
            return client.get_model_version(name, label)
        if versions := client.get_registered_model(name).latest_versions:
            return max(versions, key=lambda version: int(version.version))
    known = champion_name(store)
    hint = "" if name == known else f" This project's model is named {known}."
    raise TabfitError(f"The registry has no {uri}.{hint}")


def find_run(store: Store, reference: str) -> Run:
    """A finished run by its id or the start of it. A sweep's id stands for its winner."""
    if reference == CHAMPION:
        version = version_with_alias(store, champion_name(store))
        run = store.run(version.run_id or "none") if version else None
    elif reference == "latest":
        run = _newest_work(store)
    elif version := find_version(store, reference):
        run = store.run(version.run_id or "none")
    elif len(reference := reference.removeprefix("runs:/").partition("/")[0]) == 32:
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
    if reference == CHAMPION and version_with_alias(store, name := champion_name(store)):
        reference = f"models:/{name}@{CHAMPION}"  # It serves even if its run has been deleted.
    if version := find_version(store, reference):
        return client.get_model_version_download_uri(version.name, str(version.version))
    model_id = reference.removeprefix("models:/")
    if model_id == reference:
        known = find_run(store, reference).data.tags
        model_id = (as_scored and known.get(tags.SCORED_MODEL)) or known[tags.MODEL]
    return client.get_logged_model(model_id).artifact_location


def read_artifact(store: Store, run_id: str, name: str) -> bytes:
    with TemporaryDirectory() as folder, store_errors():
        return Path(store.client.download_artifacts(run_id, name, folder)).read_bytes()


def load_outcome(store: Store, run: Run) -> Outcome:
    return Outcome.model_validate_json(read_artifact(store, run.info.run_id, OUTCOME))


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
    with_champion = [name for name in names if version_with_alias(store, name)]
    return with_champion[0] if len(with_champion) == 1 else default


def version_with_alias(store: Store, name: str, alias: str = CHAMPION) -> ModelVersion | None:
    with unless_absent():
        return store.client.get_model_version_by_alias(name, alias)
    return None
