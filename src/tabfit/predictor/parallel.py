"""A batch a core, which scales better than torch's threads within each small layer."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_THREADS = 8


def in_parallel(work: Callable[[Item], Result], items: Iterator[Item]) -> Iterator[Result]:
    """In order, and only a few items ahead of the reader."""
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    cores = min(MOST_THREADS, threads := torch.get_num_threads())
    pending: deque[Future[Result]] = deque()
    try:
        with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            for item in chain(first, items):
                pending.append(pool.submit(work, item))
                if len(pending) > cores:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
    finally:
        torch.set_num_threads(threads)
