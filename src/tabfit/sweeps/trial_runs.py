"""Each trial as a run, nested under the sweep's."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from mlflow.entities import Run

from tabfit.errors import TabfitError
from tabfit.settings.compose import Composer
from tabfit.settings.naming import describe
from tabfit.sweeps.stacks import Trial
from tabfit.tracking import tags
from tabfit.tracking.ranking import ranking_error
from tabfit.tracking.store import FAILURES, FINISHED, RECORDED_LOCALLY, Store
from tabfit.workflow.inputs import Inputs, fingerprint
from tabfit.workflow.recording import record, start_run
from tabfit.workflow.trials import Trained


class Result(NamedTuple):
    name: str
    run_id: str | None = None
    error: float | None = None
    problem: str | None = None
    was_done: bool = False


class TrialRuns:
    def __init__(self, store: Store, parent_id: str, composer: Composer) -> None:
        self._store, self._parent_id, self._composer = store, parent_id, composer
        self._server_failed = False

    def finished(self, trial: Trial, data_digest: str) -> Result | None:
        """The same trial, if any sweep has finished it."""
        if (run := self._earlier.get(fingerprint(trial.settings, data_digest))) is None:
            return None
        _, error = ranking_error(run.data.metrics)
        return Result(trial.name, run.info.run_id, error, was_done=True)

    @cached_property
    def _earlier(self) -> dict[str, Run]:
        runs = self._store.runs(FINISHED, f"tags.`{tags.PARENT}` != ''")
        return {run.data.tags[tags.FINGERPRINT]: run for run in runs}

    def record(self, trial: Trial, inputs: Inputs, trained: Trained | TabfitError) -> Result:
        try:
            return self._record(trial, inputs, trained)
        except FAILURES:
            if self._store.is_own:
                raise
        self._store, self._server_failed = Store(local=True), True
        return self._record(trial, inputs, trained)

    def stop_if_server_failed(self) -> None:
        """Trials in two stores cannot be ranked."""
        if self._server_failed:
            raise TabfitError(RECORDED_LOCALLY)

    def _record(self, trial: Trial, inputs: Inputs, trained: Trained | TabfitError) -> Result:
        self._store.check_server()
        run = start_run(self._store, trial.settings, inputs, trial.name, self._parent_id)
        if isinstance(trained, TabfitError):
            with suppress(TabfitError), run.active():
                raise trained
            return Result(trial.name, problem=str(trained))
        outcome = trained.outcome
        outcome.settings = trial.settings  # The worker has put its own device in its copy.
        _, outcome.command = describe(trial.settings, self._composer)
        with run.active():
            record(run, outcome, trained.predictor)
        return Result(trial.name, run.id, ranking_error(outcome.metrics)[1])
