"""A sweep's trials, each as a run nested under the sweep's."""

import pickle
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig

from tabfit.errors import TabfitError
from tabfit.settings.compose import Composer, assigned
from tabfit.settings.digests import file_digest
from tabfit.settings.naming import describe, short_form
from tabfit.settings.project import data_file
from tabfit.settings.schema import Settings
from tabfit.sweeps.stacks import Trial, data_key, form_stacks, grouped
from tabfit.sweeps.workers import Workers, train_stack
from tabfit.terminal import note, progress_bar
from tabfit.tracking.ranking import ranking_error
from tabfit.tracking.store import Store
from tabfit.workflow.inputs import Inputs, fingerprint, workspace
from tabfit.workflow.recording import FINGERPRINT_TAG, record, start_run
from tabfit.workflow.trials import Trained

PARENT_TAG = "mlflow.parentRunId"


class Result(NamedTuple):
    name: str
    run_id: str | None = None
    error: float | None = None
    problem: str | None = None
    was_done: bool = False


class Sweep:
    """Hydra's task function. Launchers that know of stacks call `run_stacked` instead."""

    def __init__(
        self, folder: Path, fixed: Mapping[str, Any], expressions: Mapping[str, str]
    ) -> None:
        self.folder, self.fixed, self.expressions = folder, dict(fixed), dict(expressions)
        self.run_id = ""
        self.resources = ExitStack()
        self._inputs: dict[str, tuple[Inputs, Path]] = {}
        self._digests: dict[str, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """For joblib and submitit, which send this to other processes."""
        return Sweep, (self.folder, self.fixed, self.expressions), {"run_id": self.run_id}

    @cached_property
    def composer(self) -> Composer:
        return Composer(self.folder)

    @cached_property
    def store(self) -> Store:
        return Store()

    @cached_property
    def base(self) -> Settings:
        return self.composer.resolve(self.fixed)

    @cached_property
    def bar(self) -> Any:
        return self.resources.enter_context(progress_bar("Trials", total=0))

    def trial(self, overrides: Sequence[str]) -> Trial:
        varied = assigned(overrides)
        return Trial(self.composer.resolve(self.fixed | varied), varied)

    def __call__(self, _: object) -> Result:
        """One trial alone."""
        trial = self.trial(list(HydraConfig.get().overrides.task))
        with workspace() as folder:
            try:
                if result := self._finished(trial):
                    return result
                inputs = Inputs.build(trial.settings, folder)
            except TabfitError as error:
                return Result(short_form(trial.varied), problem=str(error))
            return self._record(
                trial, inputs, *pickle.loads(train_stack(inputs.dataset, [trial.settings]))
            )

    def run_stacked(self, jobs: Sequence[Sequence[str]], workers: Workers) -> list[Result]:
        trials = [self.trial(overrides) for overrides in jobs]
        results: dict[Trial, Result] = {}
        running: dict[Any, tuple[list[Trial], Inputs]] = {}
        for group in grouped(trials, data_key):
            try:
                results |= {trial: result for trial in group if (result := self._finished(trial))}
                if waiting := [trial for trial in group if trial not in results]:
                    inputs, folder = self.inputs(waiting[0].settings)
                    for stack in form_stacks(
                        waiting, inputs.dataset, workers.count, workers.memory_mb, workers.on_gpu
                    ):
                        running[workers.submit(folder, [trial.settings for trial in stack])] = (
                            stack,
                            inputs,
                        )
            except TabfitError as error:
                results |= {
                    trial: Result(short_form(trial.varied), problem=str(error)) for trial in group
                }

        before = self.bar.n + len(results)
        self.bar.total = max(self.bar.total, self.bar.n + len(trials) + 1e-6)
        for future, payload in workers.completed(
            list(running), lambda done: self.bar.update(before + done - self.bar.n)
        ):
            stack, inputs = running.pop(future)
            for trial, trained in zip(stack, pickle.loads(payload), strict=True):
                results[trial] = self._record(trial, inputs, trained)
        return [results[trial] for trial in trials]

    def inputs(self, settings: Settings) -> tuple[Inputs, Path]:
        """Prepared once for each distinct data, split and feature setting."""
        if (key := data_key(settings)) not in self._inputs:
            folder = self.resources.enter_context(workspace())
            inputs = Inputs.build(settings, folder)
            self._inputs[key] = inputs, folder
            note(*inputs.prepared.notes)
        return self._inputs[key]

    def data_digest(self, settings: Settings) -> str:
        if (path := settings.data.path) not in self._digests:
            self._digests[path] = file_digest(data_file(path))
        return self._digests[path]

    def _finished(self, trial: Trial) -> Result | None:
        run = self._earlier_trials.get(
            fingerprint(trial.settings, self.data_digest(trial.settings))
        )
        return run and Result(
            short_form(trial.varied), run.info.run_id, ranking_error(run)[1], was_done=True
        )

    @cached_property
    def _earlier_trials(self) -> dict[str, Any]:
        runs = self.store.runs("attributes.status = 'FINISHED'", f"tags.`{PARENT_TAG}` != ''")
        return {run.data.tags[FINGERPRINT_TAG]: run for run in runs}

    def _record(self, trial: Trial, inputs: Inputs, trained: Trained | TabfitError) -> Result:
        name = short_form(trial.varied) or trial.settings.model.name
        run = start_run(self.store, trial.settings, inputs, name, {PARENT_TAG: self.run_id})
        if isinstance(trained, TabfitError):
            with suppress(TabfitError), run.active():
                raise trained
            return Result(name, problem=str(trained))
        outcome = trained.outcome
        outcome.settings, outcome.command = (
            trial.settings,
            describe(trial.settings, self.composer)[1],
        )
        with run.active():
            record(run, outcome, trained.predictor)
        return Result(name, run.id, outcome.metrics.get("val_rmse", outcome.metrics["train_rmse"]))
