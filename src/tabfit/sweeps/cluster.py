"""Training stacks on a Dask cluster. Workers get arrays and the user's code, and return models."""

import logging
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from tabfit.errors import TabfitError
from tabfit.features.dataset import Dataset
from tabfit.settings.digests import stage_digests, user_sources
from tabfit.settings.schema import Settings
from tabfit.sweeps.workers import train_stack

WAIT_SECONDS = 10


class DaskWorkers:
    """The workers of the scheduler at `address`."""

    on_gpu = False

    def __init__(self, address: str | None, memory_mb: float) -> None:
        if not address:
            raise TabfitError("hydra/launcher=dask needs hydra.launcher.address=tcp://HOST:PORT.")
        try:
            import distributed
        except ImportError:
            raise TabfitError(
                "hydra/launcher=dask needs Dask: install tabfit's `cluster` extra."
            ) from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            self._client = distributed.Client(address, timeout=WAIT_SECONDS, set_as_default=False)
            self._client.wait_for_workers(1, timeout=6 * WAIT_SECONDS)
        except (OSError, ValueError):
            raise TabfitError(f"No Dask scheduler with a worker answers at {address}.") from None
        # The scheduler unpickles the tasks too.
        found = [self._client.run_on_scheduler(find_spec, "tabfit")]
        found += self._client.run(find_spec, "tabfit").values()
        if lacking := [at for at, spec in enumerate(found) if not (spec and spec.origin)]:
            self._client.close()
            raise TabfitError(
                f"tabfit is not installed on {'a Dask worker' if lacking[0] else 'the scheduler'} "
                f"at {address}. The scheduler and all workers need it."
            )
        self.count, self.memory_mb = sum(self._client.nthreads().values()), memory_mb
        self._datasets: dict[Path, Any] = {}
        self._sizes: dict[Any, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def submit(self, folder: Path, trials: Sequence[Settings]) -> Any:
        if folder not in self._datasets:
            # As a task, not scattered: the scheduler can then replace a dead worker's copy.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                self._datasets[folder] = self._client.submit(
                    _hold, Dataset.load(folder), pure=False
                )
            # Or the scheduler would queue every stack on the one worker that has the arrays.
            self._client.replicate([self._datasets[folder]])
        code = user_sources(trials[0]), stage_digests(trials[0])["train"]
        future = self._client.submit(
            _train_there, self._datasets[folder], tuple(trials), pickle.dumps(code), pure=False
        )
        self._sizes[future] = len(trials)
        return future

    def completed(
        self, futures: Sequence[Any], progress: Callable[[float], None]
    ) -> Iterator[tuple[Any, bytes]]:
        from distributed import KilledWorker, as_completed

        done = 0
        for future in as_completed(futures, loop=self._client.loop):
            progress(done := done + self._sizes.pop(future))
            try:
                yield future, future.result()
            except (KilledWorker, ImportError, CancelledError) as error:
                raise TabfitError(
                    f"The cluster could not finish a stack ({type(error).__name__}). Check that "
                    "its workers run and have tabfit, then rerun; finished trials are kept."
                ) from None


def _hold(dataset: Dataset) -> Dataset:
    return dataset


def _train_there(dataset: Dataset, trials: Sequence[Settings], code: bytes) -> bytes:
    sources, expected = pickle.loads(code)  # Dask would search a plain mapping for its own keys.
    with _importable(sources):
        if stage_digests(trials[0])["train"] != expected:
            raise TabfitError(
                "A Dask worker has another version of tabfit or, in its folder, of your code. "
                "Install the same one there."
            )
        return train_stack(dataset, trials)


@contextmanager
def _importable(sources: Mapping[str, bytes]) -> Iterator[None]:
    """The user's modules on the path, for one stack: the next may bring edited ones."""
    with TemporaryDirectory() as folder:
        for path, source in sources.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_bytes(source)
        sys.path.insert(0, folder)
        try:
            yield
        finally:
            sys.path.remove(folder)
            packages = {Path(path).parts[0].removesuffix(".py") for path in sources}
            for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
                del sys.modules[name]
