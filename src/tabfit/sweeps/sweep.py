"""Taking a sweep's trials from their overrides, through the workers, to their runs."""

import pickle
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig

from tabfit.errors import TabfitError
from tabfit.settings.compose import Composer, assigned
from tabfit.settings.digests import file_digest
from tabfit.settings.project import data_file
from tabfit.settings.schema import Settings
from tabfit.sweeps.stacks import Trial, data_key, form_stacks, grouped
from tabfit.sweeps.trial_runs import Result, TrialRuns
from tabfit.sweeps.workers import Workers, train_stack
from tabfit.terminal import note, progress_bar
from tabfit.tracking.store import Store
from tabfit.workflow.inputs import Inputs, workspace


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

    @cached_property
    def _runs(self) -> TrialRuns:
        return TrialRuns(self.store, self.run_id, self.composer)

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
                return Result(trial.name, problem=str(error))
            (trained,) = pickle.loads(train_stack(inputs.dataset, [trial.settings]))
            result = self._runs.record(trial, inputs, trained)
        self._runs.stop_if_server_failed()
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
                results[trial] = self._runs.record(trial, self.inputs(trial.settings)[0], trained)
        self._runs.stop_if_server_failed()
        return [results[trial] for trial in trials]

    def _submit(self, trials: Sequence[Trial], workers: Workers) -> dict[Any, list[Trial]]:
        """Each stack by its future. The trials share their data."""
        inputs, folder = self.inputs(trials[0].settings)
        stacks = form_stacks(
            trials, inputs.dataset, workers.count, workers.memory_mb, workers.on_gpu
        )
        return {workers.submit(folder, [own.settings for own in stack]): stack for stack in stacks}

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
        return self._runs.finished(trial, self.data_digest(trial.settings))
