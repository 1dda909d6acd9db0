"""A training in the caller's process. It is scored, reported and recorded only when asked."""

import hashlib
import html
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from tabfit.errors import TabfitError, warn
from tabfit.features.dataset import Dataset
from tabfit.files import replacing
from tabfit.fitting.train import Diverged, Fit, fit_trials
from tabfit.prepared import Prepared
from tabfit.settings.schema import Settings
from tabfit.tracking import quiet_mlflow
from tabfit.workflow.inputs import Inputs, fingerprint
from tabfit.workflow.trials import Trained, score_trials


@dataclass(frozen=True)
class Page:
    """A report. A notebook displays it."""

    html: str

    def save(self, path: str | PathLike[str]) -> None:
        with replacing(Path(path)) as draft:
            draft.write_bytes(self.html.encode())

    def _repr_html_(self) -> str:
        # In a frame, so that its styles and the notebook's stay apart.
        look = "width: 100%; height: 720px; border: 0"
        source = html.escape(self.html)
        return f'<iframe title="Report" sandbox style="{look}" srcdoc="{source}"></iframe>'

    def __repr__(self) -> str:
        return "<A tabfit report: a notebook displays it, and save(PATH) writes it>"


class Training:
    """It holds the training rows, which its pickle leaves out."""

    def __init__(
        self, prepared: Prepared, dataset: Dataset, settings: Settings, command: str
    ) -> None:
        self._settings, self._command = settings, command
        fits = fit_trials(dataset, [settings])
        if isinstance(result := fits.trials[0], Diverged):
            raise result
        self._rows = (prepared, dataset, result, fits)

    @property
    def fit(self) -> Fit:
        return self._rows[2]

    @cached_property
    def trained(self) -> Trained:
        _, dataset, _, fits = self._rows
        (trained,) = score_trials(dataset, [self._settings], fits, predicts_rows=True)
        assert isinstance(trained, Trained)
        trained.outcome.command = self._command
        return trained

    def report(self) -> Page:
        return Page(self._files(self._inputs())["report.html"].decode())

    def record(self, name: str | None) -> str:
        """As a run like those of `tabfit train`. Returns its id."""
        inputs, settings, outcome = self._inputs(), self._settings, self.trained.outcome
        name = name or f"{settings.model.name} · {settings.data.target} from Python"
        job_digest = fingerprint(settings, inputs.data_digest)
        with quiet_mlflow():
            from tabfit.tracking.store import Store
            from tabfit.workflow.recording import Job, Recorder
            from tabfit.workflow.reporting import add_to_run

            recorder = Recorder(Store())
            job = Job(settings, inputs, job_digest, name, self._command)
            recorder.record(
                job, outcome, self.trained.predictor, predictions=self.trained.predictions
            )
            add_to_run(outcome, self._files(inputs))
        if recorder.fallback_note:
            warn(recorder.fallback_note)
        return outcome.run_id

    def _inputs(self) -> Inputs:
        if not hasattr(self, "_rows"):
            raise TabfitError(
                "This needs the training rows, which a pickle or a copy of a Regressor leaves "
                "out. Fit it again."
            )
        prepared, dataset, *_ = self._rows
        hashes = prepared.table.hashes(prepared.table.schema.names)
        return Inputs(prepared, dataset, hashlib.sha256(hashes.data).hexdigest()[:32])

    def _files(self, inputs: Inputs) -> dict[str, bytes]:
        from tabfit.workflow.reporting import evaluate  # matplotlib is slow to import.

        validation = (self.fit.val_rows, self.fit.val_predictions)
        return evaluate(self.trained.outcome, self.trained.predictor, inputs, validation)

    def __getstate__(self) -> dict[str, Any]:
        return {"trained": replace(self.trained, predictions=self.trained.predictions[:0].copy())}
