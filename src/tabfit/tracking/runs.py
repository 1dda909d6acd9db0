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
from tabfit.processes import own_identity
from tabfit.tracking import tags
from tabfit.tracking.store import FAILURES, FINISHED, Store

FINISHED_WITH_MODEL = (FINISHED, f"tags.`{tags.MODEL}` != ''")
PARAM_CHARACTERS = 6000


class RunLog:
    def __init__(self, store: Store, run_id: str, experiment_id: str, name: str) -> None:
        self.store, self.client = store, store.client
        self.id, self.experiment_id, self.name = run_id, experiment_id, name
        self._logged: set[int] = set()
        self._curves_logged_at = 0.0

    @classmethod
    def start(
        cls, store: Store, experiment_id: str, name: str, tagged: Mapping[str, str]
    ) -> "RunLog":
        everything = _origin_tags() | {tags.PROCESS: own_identity(), **tagged}
        run = store.client.create_run(experiment_id, tags=everything, run_name=name)
        return cls(store, run.info.run_id, experiment_id, name)

    @classmethod
    def reopen(cls, store: Store, run_id: str, running: bool = False) -> "RunLog | None":
        """None if the run is gone."""
        if (run := store.run(run_id)) is None:
            return None
        log = cls(store, run_id, run.info.experiment_id, run.info.run_name or "")
        if running:
            log.tag(tags.PROCESS, own_identity())
            store.client.update_run(run_id, "RUNNING")
            history = store.client.get_metric_history(run_id, "train_loss")
            log._logged = {point.step for point in history}
        return log

    @contextmanager
    def active(self) -> Iterator["RunLog"]:
        """End the run with the status that the block earns."""
        try:
            yield self
        except BaseException as error:
            with suppress(*FAILURES, OSError):
                self.store.check_server()
                self.tag(tags.ERROR, str(error)[:1000] or type(error).__name__)
                status = "FAILED" if isinstance(error, Exception) else "KILLED"
                self.client.set_terminated(self.id, status)
            raise
        self.client.set_terminated(self.id)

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
        self.client.set_tag(self.id, key, value)

    def log_curves(self, curves: Mapping[str, list[tuple[int, float]]], seconds: float) -> None:
        """The points that are new, spread over the last `seconds`, as the UI plots against time."""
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

    def log_model(self, folder: Path) -> str:
        """As the run's model, in place of any that it had. Returns its id."""
        model = self.client.create_logged_model(
            self.experiment_id, "model", self.id, model_type="regression"
        )
        self.client.log_model_artifacts(model.model_id, str(folder))
        self.client.finalize_logged_model(model.model_id, "READY")
        self.client.log_outputs(self.id, [LoggedModelOutput(model.model_id, step=0)])
        self.tag(tags.MODEL, model.model_id)
        return model.model_id


def _param_text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text[:PARAM_CHARACTERS]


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
