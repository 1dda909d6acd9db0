"""Hydra's side of tabfit's sweeps. Every Hydra program imports this file, so it stays light."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper

Jobs = Sequence[Sequence[str]]


class StackedLauncher(Launcher):
    """The task function is a `tabfit.sweeps.sweep.Sweep`, which takes a whole batch at once."""

    def __init__(self, **options: Any) -> None:
        self.options = options
        self._workers: Any = None

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.sweep = task_function

    def start_workers(self) -> Any:
        from tabfit.sweeps.workers import LocalWorkers

        return LocalWorkers(self.sweep.base.trainer, **self.options)

    def launch(self, job_overrides: Jobs, initial_job_idx: int) -> Sequence[JobReturn]:
        self._workers = self._workers or self.sweep.resources.enter_context(self.start_workers())
        return [result.as_job() for result in self.sweep.run_stacked(job_overrides, self._workers)]


class DaskLauncher(StackedLauncher):
    def start_workers(self) -> Any:
        from tabfit.sweeps.cluster import DaskWorkers

        return DaskWorkers(**self.options)


class GridSweeper(Sweeper):
    """Hydra's basic sweeper composes every job to check it; the task's own check is far quicker."""

    def __init__(self, **options: Any) -> None:
        self.options = options

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.task = task_function
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context, task_function, config
        )

    def sweep(self, arguments: list[str]) -> Any:
        from tabfit.settings.overrides import sweep_values

        pairs = [argument.split("=", 1) for argument in arguments]
        axes = [[f"{key}={value}" for value in sweep_values(key, text)] for key, text in pairs]
        jobs = [list(overrides) for overrides in product(*axes)]
        for overrides in jobs:
            self.task.trial(overrides)
        assert self.launcher is not None
        return [self.launcher.launch(jobs, 0)]


class OptunaSweeper(GridSweeper):
    def sweep(self, arguments: list[str]) -> Any:
        from tabfit.sweeps.search import search

        assert self.launcher is not None
        return search(self.task, self.launcher.launch, **self.options)
