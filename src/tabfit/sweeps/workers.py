"""Training stacks in processes on this machine."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, Protocol, Self

import joblib
import torch
from threadpoolctl import threadpool_limits

from tabfit.errors import TabfitError
from tabfit.features.dataset import Dataset
from tabfit.settings.schema import Settings
from tabfit.training.stack_run import Watchers
from tabfit.workflow.trials import train_trials


class Workers(Protocol):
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
    """Pickled here, since multiprocessing would send each tensor through shared memory."""
    try:
        return pickle.dumps(train_trials(dataset, trials, Watchers(advance=advance)))
    except TabfitError as error:
        return pickle.dumps([error] * len(trials))
    finally:
        dataset.release_memory()


class LocalWorkers:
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
        # Fork now: a copy of a process that has used threads for arithmetic may hang.
        self._pool.submit(int).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in list(self._pool._processes.values()):
            process.kill()
        self._pool.shutdown(cancel_futures=True)

    def submit(self, folder: Path, trials: Sequence[Settings]) -> Future[bytes]:
        return self._pool.submit(_train_here, folder, trials)

    def completed(
        self, futures: Sequence[Any], progress: Callable[[float], None]
    ) -> Iterator[tuple[Any, bytes]]:
        pending = set(futures)
        while pending:
            done, pending = wait(pending, timeout=0.2, return_when=FIRST_COMPLETED)
            progress(self._done.value)
            try:
                yield from ((future, future.result()) for future in done)
            except BrokenProcessPool:
                raise TabfitError(
                    "A worker died, perhaps for lack of memory. Lower hydra.launcher.workers or "
                    "hydra.launcher.memory_mb and rerun; finished trials are kept."
                ) from None
        self._done.value = 0


def _gpus(trainer: Mapping[str, Any]) -> list[int]:
    present = torch.cuda.device_count() if trainer["accelerator"] in ("auto", "gpu", "cuda") else 0
    wanted = trainer["devices"]
    if isinstance(wanted, list):
        return wanted if present else []
    return list(range(min(present, wanted) if isinstance(wanted, int) and wanted > 0 else present))


_worker: dict[str, Any] = {}


def _set_up(done: Any, started: Any, gpus: list[int], threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(threads)
    threadpool_limits(threads)
    with started.get_lock():
        _worker.update(done=done, devices=[gpus[started.value % len(gpus)]] if gpus else 1)
        started.value += 1
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _train_here(folder: Path, trials: Sequence[Settings]) -> bytes:
    def advance(share: float) -> None:
        with _worker["done"].get_lock():
            _worker["done"].value += share * len(trials)

    for settings in trials:
        settings.trainer["devices"] = _worker["devices"]
    return train_stack(Dataset.load(folder), trials, advance)
