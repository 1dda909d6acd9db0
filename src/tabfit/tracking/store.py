"""The project's MLflow store, or the one that MLFLOW_TRACKING_URI names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from tabfit.errors import TabfitError
from tabfit.processes import has_ended
from tabfit.settings.project import scratch_folder, sqlite_uri, store_folder
from tabfit.tracking import tags
from tabfit.tracking.database import ARTIFACTS, DATABASE, create_database, follow_move

FINISHED = "attributes.status = 'FINISHED'"


class ServerDown(TabfitError):
    pass


FAILURES = (MlflowException, ServerDown)
RECORDED_LOCALLY = (
    "The MLflow server failed, so what was trained is recorded in the project's own store. "
    "Unset MLFLOW_TRACKING_URI to use it."
)


@contextmanager
def unless_absent() -> Iterator[None]:
    """Ends the block quietly if what it asks MLflow for does not exist."""
    try:
        yield
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise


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
            self.check_server()
            self.client = MlflowClient(self.uri, self.uri)
        else:
            with self.lock():
                if not database.exists():
                    create_database(database)
                follow_move(database)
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
        query, token = " and ".join([f"tags.`{tags.VERSION}` != ''", *conditions]), None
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
        with unless_absent():
            run = self.client.get_run(run_id)
            return run if run.info.lifecycle_stage == "active" else None
        return None

    def check_server(self) -> None:
        """Within seconds, where MLflow itself would wait and retry for minutes."""
        if (address := urlsplit(self.uri)).scheme not in ("http", "https"):
            return
        credentials = get_default_host_creds(self.uri)
        try:
            http_request(
                credentials, "/health", "GET", max_retries=0, timeout=4, raise_on_status=False
            )
        except MlflowException:
            raise ServerDown(
                f"The MLflow server at {address.netloc.rpartition('@')[2]} does not answer. Start "
                "it, or unset MLFLOW_TRACKING_URI to use the project's own store."
            ) from None

    def _close_abandoned_runs(self) -> None:
        """A process that was killed outright could not say so itself."""
        for run in list(self.runs("attributes.status = 'RUNNING'")):
            if has_ended(run.data.tags.get(tags.PROCESS, "")):
                self.client.set_terminated(run.info.run_id, "KILLED")
