"""Training stacks in processes on this machine."""

import multiprocessing
import pickle
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Protocol, Self

import joblib
import torch

from tabfit.errors import TabfitError
from tabfit.features.dataset import Dataset
from tabfit.settings.schema import Settings
from tabfit.training.callbacks import Monitors
from tabfit.workflow.trials import train_trials
from tabfit.workflow.worker import become_worker


class Workers(Protocol):
    """Where stacks train."""

    count: int
    memory_mb: float
    on_gpu: bool

    def submit(self, folder: Path, trials: Sequence[Settings]) -> Any:
        """Start `train_stack` on the dataset in this local folder, and return its future."""

    def completed(
        self, futures: Sequence[Any], progress: Callable[[float], None]
    ) -> Iterator[tuple[Any, bytes]]:
        """Each future with its result, as it ends. `progress` is told how many trials are done."""


def train_stack(
    dataset: Dataset, trials: Sequence[Settings], advance: Callable[[float], None] | None = None
) -> bytes:
    """The trials' results, pickled: multiprocessing would send tensors through shared memory."""
    try:
        return pickle.dumps(train_trials(dataset, trials, Monitors(on_progress=advance)))
    except TabfitError as error:
        return pickle.dumps([error] * len(trials))
    except SystemExit:  # From SIGTERM. Passed on, it would end the sweep without a word.
        raise TabfitError(_stopped_by(signal.SIGTERM)) from None
    finally:
        dataset.release_memory()


def _stopped_by(number: int) -> str:
    advice = "Rerun the sweep"
    if number != signal.SIGTERM:
        advice = "If memory ran out, lower hydra.launcher.workers or .memory_mb, and rerun"
    cause = f"was stopped by {signal.Signals(number).name}" if number > 0 else "died"
    return f"A worker {cause}. {advice}; finished trials are kept."


class LocalWorkers:
    """A pool of processes: one for each core, or for each GPU that was asked for."""

    def __init__(self, trainer: Mapping[str, Any], workers: int | None, memory_mb: float) -> None:
        gpus = _gpus(trainer)
        self.count = workers or len(gpus) or joblib.cpu_count()
        self.memory_mb, self.on_gpu = memory_mb * (16 if gpus else 1), bool(gpus)
        # A forked worker has the libraries loaded already, which saves it three seconds.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self._done, started = context.Value("d", 0.0), context.Value("i", 0)
        threads = max(1, joblib.cpu_count() // self.count)
        self._pool = ProcessPoolExecutor(
            self.count, context, _set_up, (self._done, started, gpus, threads)
        )
        self._others = set(multiprocessing.active_children())
        self._processes: set[BaseProcess] = set()
        # Fork now: a copy of a process that has used threads for arithmetic may hang.
        self._start(int).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
        self._pool.shutdown(cancel_futures=True)

    def submit(self, folder: Path, trials: Sequence[Settings]) -> Future[bytes]:
        return self._start(_train_here, folder, trials)

    def _start(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            future = self._pool.submit(function, *arguments)
        except BrokenProcessPool as error:  # One died while idle; `completed` reports it.
            future = Future()
            future.set_exception(error)
        self._processes |= set(multiprocessing.active_children()) - self._others
        return future

    def completed(
        self, futures: Sequence[Any], progress: Callable[[float], None]
    ) -> Iterator[tuple[Any, bytes]]:
        pending = set(futures)
        while pending:
            done, pending = wait(pending, timeout=0.2, return_when=FIRST_COMPLETED)
            progress(self._done.value)
            try:
                for future in sorted(done, key=lambda future: future.exception() is not None):
                    yield future, future.result()
            except BrokenProcessPool:
                raise TabfitError(_stopped_by(self._fatal_signal())) from None
        self._done.value = 0

    def _fatal_signal(self) -> int:
        """What ended the first worker. The pool then ends the others with SIGTERM."""
        self._pool.shutdown()
        numbers = {-(process.exitcode or 0) for process in self._processes}
        return max(numbers - {0, signal.SIGTERM}, default=signal.SIGTERM)


def _gpus(trainer: Mapping[str, Any]) -> list[int]:
    """The GPUs to use. They are asked for by name: `auto` takes none."""
    present = torch.cuda.device_count() if trainer["accelerator"] in ("gpu", "cuda") else 0
    wanted = trainer["devices"]
    if isinstance(wanted, list):
        return wanted if present else []
    return list(range(min(present, wanted) if isinstance(wanted, int) and wanted > 0 else present))


_worker: dict[str, Any] = {}


def _set_up(done: Any, started: Any, gpus: list[int], threads: int) -> None:
    become_worker(threads)
    with started.get_lock():
        _worker.update(done=done, devices=[gpus[started.value % len(gpus)]] if gpus else 1)
        started.value += 1


def _train_here(folder: Path, trials: Sequence[Settings]) -> bytes:
    def advance(share: float) -> None:
        with _worker["done"].get_lock():
            _worker["done"].value += share * len(trials)

    for settings in trials:
        settings.trainer["devices"] = _worker["devices"]
    return train_stack(Dataset.load(folder), trials, advance)
