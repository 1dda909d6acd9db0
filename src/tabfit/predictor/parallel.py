"""A batch a core, which scales better than threads within each small layer."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import chain, islice
from threading import Lock
from typing import TypeVar

import pyarrow as pa
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_THREADS = 8


class _OneBlasThread:
    """BLAS's own threads would spin on the cores that the batches need.

    The limit is the process's, so only the last of several callers lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._callers = Lock(), 0

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit = self._libraries.limit(limits=1)
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.restore_original_limits()


_one_blas_thread = _OneBlasThread()


def in_parallel(work: Callable[[Item], Result], items: Iterator[Item]) -> Iterator[Result]:
    """In order, and only a few items ahead of the reader."""
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    cores = min(MOST_THREADS, pa.cpu_count())  # It heeds OMP_NUM_THREADS.
    pending: deque[Future[Result]] = deque()
    with _one_blas_thread, ThreadPoolExecutor(cores) as pool:
        for item in chain(first, items):
            pending.append(pool.submit(work, item))
            if len(pending) > cores:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
