"""Hydra's side of tabfit's sweeps. Every Hydra program imports this file, so it stays light."""

from collections.abc import Sequence
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher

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
        results = self.sweep.run_stacked(job_overrides, self._workers)
        return [
            JobReturn(overrides=overrides, status=JobStatus.COMPLETED, _return_value=result)
            for overrides, result in zip(job_overrides, results, strict=True)
        ]


class DaskLauncher(StackedLauncher):
    def start_workers(self) -> Any:
        from tabfit.sweeps.cluster import DaskWorkers

        return DaskWorkers(**self.options)


class GridSweeper(BasicSweeper):
    def __init__(self) -> None:
        super().__init__(max_batch_size=None)

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        super().setup(hydra_context=hydra_context, task_function=task_function, config=config)
        self.task = task_function

    def validate_batch_is_legal(self, batch: Jobs) -> None:
        """tabfit's own check is stricter than composing each job, and a hundred times quicker."""
        for overrides in batch:
            self.task.trial(overrides)


class OptunaSweeper(GridSweeper):
    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.options = options

    def sweep(self, arguments: list[str]) -> Any:
        from tabfit.sweeps.search import search

        assert self.launcher is not None
        return search(self.task, self.launcher.launch, **self.options)
