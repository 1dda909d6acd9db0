"""Taking a sweep's trials from their overrides, through the workers, to their runs."""

import pickle
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from mlflow.entities import Run
from omegaconf import OmegaConf

from tabfit.errors import TabfitError
from tabfit.objectives import ranking_metric
from tabfit.settings.compose import Composer, assigned
from tabfit.settings.digests import data_digest
from tabfit.settings.naming import describe
from tabfit.settings.schema import Settings
from tabfit.sweeps.stacks import Trial, data_key, form_stacks, grouped
from tabfit.sweeps.workers import Workers, train_stack
from tabfit.terminal import note, progress_bar
from tabfit.tracking import tags
from tabfit.tracking.ranking import error_name, metric_key, run_error
from tabfit.tracking.store import FINISHED, Store
from tabfit.workflow.inputs import Inputs, fingerprint, workspace
from tabfit.workflow.recording import Job, Recorder
from tabfit.workflow.trials import Trained


class Result(NamedTuple):
    """How a trial ended: with a run and its validation error, or with a problem."""

    name: str
    run_id: str | None = None
    error: float | None = None
    problem: str | None = None
    was_done: bool = False

    def as_job(self) -> JobReturn:
        """As Hydra's launchers hand it to sweepers."""
        job = JobReturn(status=JobStatus.COMPLETED)
        job.return_value = self
        return job


class Sweep:
    """Hydra's task function. Launchers that know of stacks call `run_stacked` instead."""

    def __init__(
        self, folder: Path, fixed: Mapping[str, Any], expressions: Mapping[str, str]
    ) -> None:
        self.folder, self.fixed, self.expressions = folder, dict(fixed), dict(expressions)
        self.run_id, self.is_search = "", False
        self.resources = ExitStack()
        self._inputs: dict[str, tuple[Inputs, Path]] = {}
        self._digests: dict[tuple[str, str | None], str] = {}
        self._fingerprints: dict[Trial, str] = {}
        self._store_failures: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """Without its caches, for joblib and submitit, which send it to other processes."""
        state = {"run_id": self.run_id, "is_search": self.is_search}
        return Sweep, (self.folder, self.fixed, self.expressions), state

    @cached_property
    def composer(self) -> Composer:
        return Composer(self.folder)

    @cached_property
    def store(self) -> Store:
        store = Store()
        store.experiment_id(self.base.tracking.experiment)
        return store

    @cached_property
    def base(self) -> Settings:
        """The settings that are fixed."""
        return self.composer.resolve(self.fixed)

    @cached_property
    def bar(self) -> Any:
        return self.resources.enter_context(progress_bar("Trials", total=0))

    def trial(self, overrides: Sequence[str]) -> Trial:
        varied = assigned(overrides)
        settings = self.composer.resolve(self.fixed | varied)
        if settings.metric == "auto" and (self.is_search or "model.loss" in varied):
            # The loss is then a means to an end, and the end is that of the fixed settings.
            metric = ranking_metric(self.base)
            if ranking_metric(settings).name != metric.name:
                settings.metric = metric.name
        return Trial(settings, varied)

    def __call__(self, _: object) -> Result:
        """Run one trial alone."""
        overrides: Any = OmegaConf.to_container(HydraConfig.get().overrides.task)
        trial = self.trial(overrides)
        with workspace() as folder:
            try:
                if result := self._finished(trial):
                    return result
                inputs = Inputs.build(trial.settings, folder)
            except TabfitError as error:
                return Result(trial.name, problem=str(error))
            (trained,) = pickle.loads(train_stack(inputs.dataset, [trial.settings]))
            result = self._record(trial, inputs, trained)
        self._stop_if_store_failed()
        return result

    def run_stacked(self, jobs: Sequence[Sequence[str]], workers: Workers) -> list[Result]:
        trials = [self.trial(overrides) for overrides in jobs]
        results: dict[Trial, Result] = {}
        running: dict[Any, list[Trial]] = {}
        for group in grouped(trials, data_key):
            try:
                results |= {trial: result for trial in group if (result := self._finished(trial))}
                if waiting := [trial for trial in group if trial not in results]:
                    running |= self._submit(waiting, workers)
            except TabfitError as error:
                results |= {trial: Result(trial.name, problem=str(error)) for trial in group}

        before = self.bar.n + len(results)
        self.bar.total = max(self.bar.total, self.bar.n + len(trials) + 1e-6)

        def show(done: float) -> None:
            self.bar.update(before + done - self.bar.n)

        for future, payload in workers.completed(list(running), show):
            for trial, trained in zip(running.pop(future), pickle.loads(payload), strict=True):
                results[trial] = self._record(trial, self.inputs(trial.settings)[0], trained)
        self._stop_if_store_failed()
        return [results[trial] for trial in trials]

    def _submit(self, trials: Sequence[Trial], workers: Workers) -> dict[Any, list[Trial]]:
        """Start trials that share their data, and return each stack by its future."""
        inputs, folder = self.inputs(trials[0].settings)
        stacks = form_stacks(
            trials, inputs.dataset, workers.count, workers.memory_mb, workers.on_gpu
        )
        return {
            workers.submit(folder, [trial.settings for trial in stack]): stack for stack in stacks
        }

    def inputs(self, settings: Settings) -> tuple[Inputs, Path]:
        """The inputs and their folder, made once for each data, split and feature setting."""
        if (key := data_key(settings)) not in self._inputs:
            folder = self.resources.enter_context(workspace())
            inputs = Inputs.build(settings, folder)
            self._inputs[key] = inputs, folder
            note(*inputs.prepared.notes)
        return self._inputs[key]

    def data_digest(self, settings: Settings) -> str:
        if (paths := (settings.data.path, settings.data.test_path)) not in self._digests:
            self._digests[paths] = data_digest(settings.data)
        return self._digests[paths]

    def _finished(self, trial: Trial) -> Result | None:
        """The result of the same trial, if any sweep has finished it."""
        # Taken before training, as the user may edit their code meanwhile.
        self._fingerprints[trial] = fingerprint(trial.settings, self.data_digest(trial.settings))
        if (run := self._earlier.get(self._fingerprints[trial])) is None:
            return None
        return Result(trial.name, run.info.run_id, run_error(run, metric_key(run)), was_done=True)

    @cached_property
    def _earlier(self) -> dict[str, Run]:
        runs = self.store.runs(FINISHED, f"tags.`{tags.PARENT}` != ''")
        return {run.data.tags[tags.FINGERPRINT]: run for run in runs}

    @cached_property
    def _recorder(self) -> Recorder:
        return Recorder(self.store)

    def _record(self, trial: Trial, inputs: Inputs, trained: Trained | TabfitError) -> Result:
        settings = trial.settings
        _, command = describe(settings, self.composer)
        job = Job(settings, inputs, self._fingerprints[trial], trial.name, command, self.run_id)
        try:
            if isinstance(trained, TabfitError):
                self._recorder.record_failure(job, trained)
                return Result(trial.name, problem=str(trained))
            outcome = trained.outcome
            outcome.settings = settings  # The worker has put its device in its copy.
            self._recorder.record(job, outcome, trained.predictor)
        except TabfitError as error:  # The other trials' models are still to be saved.
            self._store_failures.append(f"{trial.name}: {error}")
            return Result(trial.name, problem=str(error))
        figure = error_name(outcome.metrics, ranking_metric(settings).key)
        return Result(trial.name, outcome.run_id, outcome.metrics.get(figure))

    def _stop_if_store_failed(self) -> None:
        """End the sweep if its trials are not all in one store, as they cannot be ranked."""
        if self._store_failures:
            note(*self._store_failures[:-1])
            raise TabfitError(self._store_failures[-1])
        if self._recorder.fallback_note:
            raise TabfitError(self._recorder.fallback_note)
