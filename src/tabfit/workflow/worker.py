"""Work in a further process on this machine."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import joblib
import torch
from threadpoolctl import threadpool_limits

T = TypeVar("T")


def become_worker(threads: int) -> None:
    """Leave Ctrl-C to the parent, end with it, and keep to a share of the cores."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _die)
    torch.set_num_threads(threads)
    threadpool_limits(threads)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


@contextmanager
def meanwhile(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Run `work` in a forked process during the block, each on half of the cores.

    Yields a function that waits for the result. Work that has failed there is done again here,
    so that it raises as it would without a fork.
    """
    context, before = multiprocessing.get_context("fork"), torch.get_num_threads()
    threads = max(1, min(before, joblib.cpu_count() // 2))
    receiver, sender = context.Pipe(duplex=False)

    def send() -> None:
        become_worker(threads)
        with suppress(Exception):
            sender.send_bytes(pickle.dumps(work()))  # `send` would put tensors in shared memory.

    def result() -> T:
        with suppress(EOFError, OSError):
            return pickle.loads(receiver.recv_bytes())
        return work()

    with sender:
        (process := context.Process(target=send)).start()
    try:
        torch.set_num_threads(threads)
        yield result
    finally:
        torch.set_num_threads(before)
        process.kill()
        process.join()
        receiver.close()


def _die(number: int, _: object) -> None:
    """The default action, as a handler: Lightning keeps a handler, but replaces the default."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
