"""Letting batches that are parsed at once come out as if they were parsed in order."""

from collections.abc import Callable
from contextvars import ContextVar
from threading import Lock
from typing import TypeVar

Result = TypeVar("Result")
_earlier: "ContextVar[list[Lock]]" = ContextVar("earlier")


class Turns:
    """A sequence of tasks. Each must be run, and must start no later than the next."""

    def __init__(self) -> None:
        self._unfinished: list[Lock] = []

    def add(self, task: Callable[[], Result]) -> Callable[[], Result]:
        earlier, running = [lock for lock in self._unfinished if lock.locked()], Lock()
        running.acquire()
        self._unfinished = [*earlier, running]

        def run() -> Result:
            token = _earlier.set(earlier)
            try:
                return task()
            finally:
                _earlier.reset(token)
                running.release()

        return run


def wait_for_turn() -> None:
    """Within a task of `Turns`, until those before it have finished."""
    for running in _earlier.get(()):
        with running:
            pass
