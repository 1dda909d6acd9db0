"""The project's MLflow store, or the one that `tracking.uri` or MLFLOW_TRACKING_URI names."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from tabfit.errors import TabfitError
from tabfit.files import replacing
from tabfit.processes import has_ended, signals_deferred
from tabfit.settings.digests import digest
from tabfit.settings.project import project_folder, scratch_folder, sqlite_uri, store_folder
from tabfit.settings.tracking import check_uri, project_tracking
from tabfit.tracking import store_errors, tags

FINISHED = "attributes.status = 'FINISHED'"
DEFAULT_EXPERIMENT = "tabfit"
DATABASE, ARTIFACTS = "mlflow.db", "mlartifacts"
# MLflow records absolute paths in these tables and columns.
LOCATIONS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
]


@contextmanager
def unless_absent() -> Iterator[None]:
    """Ends the block quietly if what it asks MLflow for does not exist."""
    try:
        yield
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise


class Store:
    """An MLflow client with tabfit's queries. The project's store is SQLite beside a folder."""

    def __init__(self, create: bool = True, local: bool = False) -> None:
        """`local` takes the project's store even if another is named."""
        self.folder = store_folder()
        database = self.folder / DATABASE
        local_uri = sqlite_uri(database)
        tracking = project_tracking(project_folder())
        check_uri(tracking.uri)
        from_environment = os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = local_uri if local else from_environment or tracking.uri or local_uri
        self.named_by = "MLFLOW_TRACKING_URI" if from_environment else "tracking.uri"
        self.is_local = self.uri == local_uri
        project_name = None if self.is_local else tracking.project
        self.experiment_name = tracking.experiment or project_name or DEFAULT_EXPERIMENT
        self._experiment_names = {self.experiment_name}
        if self.is_local and not create and not database.exists():
            raise TabfitError(f"There are no runs in {self.folder} yet. Start with `tabfit train`.")
        with store_errors():
            if self.is_local:
                with self.lock():
                    if not database.exists():
                        _create_database(database)
                    _follow_move(database)
                    self.client = MlflowClient(self.uri, self.uri)
            else:
                self.check_server()
                self.client = MlflowClient(self.uri, self.uri)
            self._close_abandoned_runs()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A block of writes, whose failure is a TabfitError.

        An interruption inside SQLAlchemy breaks its session, or is swallowed by one of its
        callbacks, so it waits. That of a server's client does not: the server may hang.
        """
        with store_errors(), signals_deferred() if self.is_local else nullcontext():
            self.check_server()
            yield

    def lock(self) -> FileLock:
        return FileLock(scratch_folder() / "store.lock", is_singleton=True)

    def experiment_id(self, name: str | None = None) -> str:
        """That of the project's default experiment, or of the one named. It is made if need be."""
        name = name or self.experiment_name
        self._experiment_names.add(name)
        with self.lock():
            experiment = self.client.get_experiment_by_name(name)
            if experiment is None:
                location = (self.folder / ARTIFACTS).as_uri() if self.is_local else None
                kind = {"mlflow.experimentKind": "custom_model_development"}
                return self.client.create_experiment(
                    name, location, kind | {tags.PROJECT: digest(self.experiment_name)}
                )
        if experiment.lifecycle_stage != "active":
            raise TabfitError(
                f"The MLflow experiment {name!r} was deleted. Set tracking.experiment to a new "
                f"name, or restore it: mlflow experiments restore -x {experiment.experiment_id}"
            )
        return experiment.experiment_id

    def experiments(self) -> list[Experiment]:
        """The project's: all in its own store, and in a shared one those that it named or made."""
        made = (
            None if self.is_local else f"tags.`{tags.PROJECT}` = '{digest(self.experiment_name)}'"
        )
        found = page = self.client.search_experiments(filter_string=made)
        while page.token:
            page = self.client.search_experiments(filter_string=made, page_token=page.token)
            found += page
        lacking = self._experiment_names - {experiment.name for experiment in found}
        named = filter(None, map(self.client.get_experiment_by_name, lacking))
        return [*found, *(other for other in named if other.lifecycle_stage == "active")]

    def runs(self, *conditions: str, page: int = 1000, by: str = "start_time") -> Iterator[Run]:
        """The project's runs, the newest first."""
        experiments = [found.experiment_id for found in self.experiments()]
        query, token = " and ".join([f"tags.`{tags.VERSION}` != ''", *conditions]), None
        while experiments:
            found = self.client.search_runs(
                experiments, query, ViewType.ACTIVE_ONLY, page, [f"attributes.{by} DESC"], token
            )
            yield from found
            if not (token := found.token):
                return

    def newest(self, *conditions: str, by: str = "start_time") -> Run | None:
        return next(self.runs(*conditions, page=1, by=by), None)

    def run(self, run_id: str) -> Run | None:
        with unless_absent():
            run = self.client.get_run(run_id)
            return run if run.info.lifecycle_stage == "active" else None
        # The pipeline's files name their run by its id in the store that first had it.
        is_id = re.fullmatch("[0-9a-f]{32}", run_id)
        return self.newest(FINISHED, f"tags.`{tags.FIRST_RUN}` = '{run_id}'") if is_id else None

    def check_server(self) -> None:
        """Fail within seconds if the server is down, where MLflow would retry for minutes."""
        if (address := urlsplit(self.uri)).scheme not in ("http", "https"):
            return
        credentials = get_default_host_creds(self.uri)
        try:
            http_request(
                credentials, "/health", "GET", max_retries=0, timeout=4, raise_on_status=False
            )
        except MlflowException:
            raise TabfitError(
                f"The MLflow server at {address.netloc.rpartition('@')[2]} does not answer. Start "
                f"it, or unset {self.named_by} to use the project's own store."
            ) from None

    def _close_abandoned_runs(self) -> None:
        """Mark the runs of processes that were killed outright, and could not say so."""
        for run in list(self.runs("attributes.status = 'RUNNING'")):
            if has_ended(run.data.tags.get(tags.PROCESS, "")):
                self.client.set_terminated(run.info.run_id, "KILLED")


def _create_database(database: Path) -> None:
    """Create it aside, since a store whose creation was cut short never opens again."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with replacing(database) as draft:
        SqlAlchemyStore(sqlite_uri(draft), (database.parent / ARTIFACTS).as_uri()).engine.dispose()


def _follow_move(database: Path) -> None:
    """Point a moved or copied project's runs at its own artifacts."""
    here = (database.parent / ARTIFACTS).as_uri()
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        for (old,) in _artifact_locations(connection, database):
            if old != here and old.startswith("file:") and old.endswith(f"/{ARTIFACTS}"):
                for table, column in LOCATIONS:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old)) = :old",
                        {"old": old, "new": here},
                    )


def _artifact_locations(connection: sqlite3.Connection, database: Path) -> list[tuple[str]]:
    try:
        return connection.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR"):
            raise
        raise TabfitError(
            f"{database} is damaged ({error}). Restore it, or move it aside to start a new store."
        ) from None
