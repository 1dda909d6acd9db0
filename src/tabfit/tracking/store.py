"""The project's MLflow store, or the one that MLFLOW_TRACKING_URI names."""

import os
import socket
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException

from tabfit.errors import TabfitError
from tabfit.files import replacing
from tabfit.settings.project import scratch_folder, sqlite_uri, store_folder

DATABASE, ARTIFACTS = "mlflow.db", "mlartifacts"
# MLflow records absolute paths in these places.
LOCATIONS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["storage_location", "source"],
}
PROCESS_TAG = "tabfit.process"


def process_identity(pid: int) -> str:
    return f"{socket.gethostname()} {pid}"


class Store:
    def __init__(self, create: bool = True, local: bool = False) -> None:
        """`local` takes the project's store even if MLFLOW_TRACKING_URI is set."""
        self.folder = store_folder()
        database = self.folder / DATABASE
        own = sqlite_uri(database)
        self.uri = own if local else os.environ.get("MLFLOW_TRACKING_URI") or own
        self.is_own = self.uri == own
        if self.is_own and not create and not database.exists():
            raise TabfitError(f"There are no runs in {self.folder} yet. Start with `tabfit train`.")
        if not self.is_own:
            self._check_server()
            self.client = MlflowClient(self.uri, self.uri)
        else:
            with self.lock():
                if not database.exists():
                    _create(database)
                _follow_move(database)
                self.client = MlflowClient(self.uri, self.uri)
        self._close_abandoned_runs()

    def lock(self) -> FileLock:
        return FileLock(scratch_folder() / "store.lock", is_singleton=True)

    def experiment_id(self, name: str) -> str:
        with self.lock():
            experiment = self.client.get_experiment_by_name(name)
            if experiment is None:
                location = (self.folder / ARTIFACTS).as_uri() if self.is_own else None
                return self.client.create_experiment(
                    name, location, {"mlflow.experimentKind": "custom_model_development"}
                )
        if experiment.lifecycle_stage != "active":
            raise TabfitError(
                f"The MLflow experiment {name!r} was deleted. Set tracking.experiment to a new "
                f"name, or restore it: mlflow experiments restore -x {experiment.experiment_id}"
            )
        return experiment.experiment_id

    def runs(self, *conditions: str, page: int = 1000) -> Iterator[Run]:
        """tabfit's runs in all experiments, the newest first."""
        experiments = [own.experiment_id for own in self.client.search_experiments()]
        query, token = " and ".join(["tags.`tabfit.version` != ''", *conditions]), None
        while experiments:
            found = self.client.search_runs(
                experiments, query, ViewType.ACTIVE_ONLY, page, page_token=token
            )
            yield from found
            if not (token := found.token):
                return

    def newest(self, *conditions: str) -> Run | None:
        return next(self.runs(*conditions, page=1), None)

    def run(self, run_id: str) -> Run | None:
        try:
            run = self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                return None
            raise
        return run if run.info.lifecycle_stage == "active" else None

    def _check_server(self) -> None:
        """MLflow itself would retry for minutes."""
        if (address := urlsplit(self.uri)).scheme in ("http", "https"):
            from mlflow.utils.credentials import get_default_host_creds
            from mlflow.utils.rest_utils import http_request

            try:
                http_request(
                    get_default_host_creds(self.uri),
                    "/health",
                    "GET",
                    max_retries=0,
                    timeout=4,
                    raise_on_status=False,
                )
            except MlflowException:
                raise TabfitError(
                    f"The MLflow server at {address.netloc.rpartition('@')[2]} does not "
                    "answer. Start it, or "
                    "unset MLFLOW_TRACKING_URI to use the project's own store."
                ) from None

    def _close_abandoned_runs(self) -> None:
        """A process that was killed outright could not say so itself."""
        for run in list(self.runs("attributes.status = 'RUNNING'")):
            identity = run.data.tags.get(PROCESS_TAG, "? 0")
            pid = int(identity.split()[-1])
            if identity == process_identity(pid) and not is_alive(pid):
                self.client.set_terminated(run.info.run_id, "KILLED")


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _create(database: Path) -> None:
    """Built aside, since a store whose creation was cut short never opens again."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with replacing(database) as draft:
        SqlAlchemyStore(sqlite_uri(draft), (database.parent / ARTIFACTS).as_uri()).engine.dispose()


def _follow_move(database: Path) -> None:
    """Point a moved or copied project's runs at its own artifacts."""
    here = (database.parent / ARTIFACTS).as_uri()
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        known = connection.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall()
        for (old,) in known:
            if old != here and old.startswith("file:") and old.endswith(f"/{ARTIFACTS}"):
                for table, columns in LOCATIONS.items():
                    for column in columns:
                        connection.execute(
                            f"UPDATE {table} SET {column} = :new || substr({column}, "
                            "length(:old) + 1) "
                            f"WHERE substr({column}, 1, length(:old)) = :old",
                            {"old": old, "new": here},
                        )
