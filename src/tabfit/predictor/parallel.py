"""A batch a core, which scales better than threads within each small layer."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_THREADS = 8


def in_parallel(work: Callable[[Item], Result], items: Iterator[Item]) -> Iterator[Result]:
    """In order, and only a few items ahead of the reader."""
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    cores = min(MOST_THREADS, pa.cpu_count())  # It heeds OMP_NUM_THREADS.
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(cores) as pool:
        for item in chain(first, items):
            pending.append(pool.submit(work, item))
            if len(pending) > cores:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
