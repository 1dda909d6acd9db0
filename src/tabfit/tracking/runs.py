"""One training as one MLflow run."""

import getpass
import json
import math
import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Dataset, DatasetInput, LoggedModelOutput, Metric, Param

import tabfit
from tabfit.errors import TabfitError
from tabfit.processes import process_identity
from tabfit.terminal import note, without_passwords
from tabfit.tracking import tags
from tabfit.tracking.store import FINISHED, Store

FINISHED_WITH_MODEL = (FINISHED, f"tags.`{tags.MODEL}` != ''")
PARAM_CHARACTERS = 6000
FLUSH_SECONDS = 3.0


class RunLog:
    """Writes to one run. No text reaches it with a password."""

    def __init__(self, store: Store, run_id: str, experiment_id: str, name: str) -> None:
        self.store, self.client = store, store.client
        self.id, self.experiment_id, self.name = run_id, experiment_id, name
        self._logged: set[int] = set()
        self._curves_logged_at = 0.0

    @classmethod
    def start(
        cls,
        store: Store,
        experiment_id: str,
        name: str,
        tagged: Mapping[str, str],
        start_time: int | None = None,
    ) -> "RunLog":
        everything = _origin_tags() | {tags.PROCESS: process_identity(), **tagged}
        everything = {key: without_passwords(text) for key, text in everything.items()}
        name = without_passwords(name)
        run = store.client.create_run(experiment_id, start_time, everything, name)
        return cls(store, run.info.run_id, experiment_id, name)

    @classmethod
    def reopen(cls, store: Store, run_id: str, running: bool = False) -> "RunLog | None":
        """The log of an earlier run, or None if that is gone."""
        if (run := store.run(run_id)) is None:
            return None
        run_id = run.info.run_id
        log = cls(store, run_id, run.info.experiment_id, run.info.run_name or "")
        if running:
            log.tag(tags.PROCESS, process_identity())
            store.client.update_run(run_id, "RUNNING")
            history = store.client.get_metric_history(run_id, "train_loss")
            log._logged = {point.step for point in history}
        return log

    @contextmanager
    def active(self, status: str = "FINISHED") -> Iterator[None]:
        """End the run with this status, unless the block is cut short."""
        with self.ended_by_errors():
            yield
        self.client.set_terminated(self.id, status)

    @contextmanager
    def ended_by_errors(self) -> Iterator[None]:
        """Mark the run FAILED or KILLED if the block is cut short."""
        try:
            yield
        except BaseException as error:
            with suppress(TabfitError), self.store.writing():  # The store may be the cause.
                is_failure = isinstance(error, Exception)
                reason = str(error) if is_failure else ""
                self.tag(tags.ERROR, without_passwords(reason)[:1000] or type(error).__name__)
                self.client.set_terminated(self.id, "FAILED" if is_failure else "KILLED")
            raise

    def log(
        self,
        metrics: Mapping[str, float] = {},
        params: Mapping[str, object] = {},
    ) -> None:
        now = int(time.time() * 1000)
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        self.client.log_batch(
            self.id,
            [Metric(name, value, now, 0) for name, value in finite.items()],
            [Param(key, _param_text(value)) for key, value in params.items()],
        )

    def tag(self, key: str, value: str) -> None:
        self.client.set_tag(self.id, key, without_passwords(value))

    def log_curves(self, curves: Mapping[str, list[tuple[int, float]]], seconds: float) -> None:
        """Log the new points, spread over the last `seconds`, as the UI plots against time."""
        steps = sorted({step for curve in curves.values() for step, _ in curve} - self._logged)
        now, span = time.time(), min(seconds, time.time() - self._curves_logged_at)
        times = {
            step: int(1000 * (now - span * (1 - step_number / len(steps))))
            for step_number, step in enumerate(steps, 1)
        }
        points = [
            Metric(name, value, times[step], step)
            for name, curve in curves.items()
            for step, value in curve
            if step in times
        ]
        self.client.log_batch(self.id, points)
        self._logged.update(steps)
        self._curves_logged_at = now

    def log_data(self, path: str, digest: str) -> None:
        dataset = Dataset(Path(path).name, digest, "local", json.dumps({"uri": path}))
        self.client.log_inputs(self.id, [DatasetInput(dataset)])

    def log_files(self, files: Mapping[str, bytes]) -> None:
        with TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_bytes(content)
            self.client.log_artifacts(self.id, folder)

    def log_texts(self, texts: Mapping[str, str]) -> None:
        self.log_files({name: without_passwords(text).encode() for name, text in texts.items()})

    def log_model(self, folder: Path) -> str:
        """Upload the folder as the run's model, in place of any that it had. Returns its id."""
        model = self.client.create_logged_model(
            self.experiment_id, "model", self.id, model_type="regression"
        )
        self.client.log_model_artifacts(model.model_id, str(folder))
        self.client.finalize_logged_model(model.model_id, "READY")
        self.client.log_outputs(self.id, [LoggedModelOutput(model.model_id, step=0)])
        self.tag(tags.MODEL, model.model_id)
        return model.model_id


class LiveCurves:
    """Sends curves to a run every few seconds. The rest goes with its final batch."""

    def __init__(self, run: RunLog) -> None:
        self._run = run
        self._due = time.monotonic() + FLUSH_SECONDS

    def __call__(self, curves: Mapping[str, list[tuple[int, float]]]) -> None:
        if time.monotonic() < self._due:
            return
        try:
            with self._run.store.writing():
                self._run.log_curves(curves, FLUSH_SECONDS)
            self._due = time.monotonic() + FLUSH_SECONDS
        except TabfitError as error:
            place = "a folder" if self._run.store.is_local else "the project's own store"
            note(f"{error} Training goes on; if this lasts, its model is saved in {place}.")
            self._due = float("inf")


def _param_text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return without_passwords(text)[:PARAM_CHARACTERS]


@cache
def _origin_tags() -> dict[str, str]:
    origin = {
        tags.VERSION: tabfit.__version__,
        "mlflow.source.name": "tabfit",
        "mlflow.source.type": "LOCAL",
        "mlflow.source.git.commit": os.environ.get("DVC_EXP_BASELINE_REV") or _git_commit(),
        "dvc.experiment": os.environ.get("DVC_EXP_NAME"),
        "dvc.stage": os.environ.get("DVC_STAGE"),
    }
    with suppress(OSError, KeyError):
        origin["mlflow.user"] = getpass.getuser()
    return {key: value for key, value in origin.items() if value}


def _git_commit() -> str | None:
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "rev-parse", "HEAD"]
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True).strip()
    return None
