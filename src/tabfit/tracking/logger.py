"""Sending curves to a run while it trains, a few seconds' worth at a time."""

import time
from collections.abc import Mapping

from tabfit.errors import TabfitError
from tabfit.terminal import note
from tabfit.tracking.runs import RunLog

FLUSH_SECONDS = 3.0


class LiveCurves:
    """What is still unsent at the end goes with the run's final batch."""

    def __init__(self, run: RunLog) -> None:
        self._run = run
        self._due = time.monotonic() + FLUSH_SECONDS

    def __call__(self, curves: Mapping[str, list[tuple[int, float]]]) -> None:
        if time.monotonic() < self._due:
            return
        try:
            with self._run.store.writing():
                self._run.log_curves(curves, FLUSH_SECONDS)
            self._due = time.monotonic() + FLUSH_SECONDS
        except TabfitError as error:
            place = "a folder" if self._run.store.is_local else "the project's own store"
            note(f"{error} Training goes on; if this lasts, its model is saved in {place}.")
            self._due = float("inf")
