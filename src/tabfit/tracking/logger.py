"""A Lightning logger that sends curves to a run while it trains, a few seconds' worth at a time."""

import time
from collections.abc import Mapping
from typing import Any

from pytorch_lightning.loggers import Logger

from tabfit.errors import TabfitError
from tabfit.terminal import note
from tabfit.tracking.runs import RunLog

FLUSH_SECONDS = 3.0


class LiveCurves(Logger):
    """What is still unsent at the end goes with the run's final batch."""

    def __init__(self, run: RunLog) -> None:
        super().__init__()
        self._run = run
        self._curves: dict[str, list[tuple[int, float]]] = {}
        self._due = time.monotonic() + FLUSH_SECONDS

    @property
    def name(self) -> str:
        return self._run.name

    @property
    def version(self) -> str:
        return self._run.id

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        self._run.log(params=params)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for name, value in metrics.items():
            self._curves.setdefault(name, []).append((step or 0, value))
        if time.monotonic() < self._due:
            return
        try:
            with self._run.store.writing():
                self._run.log_curves(self._curves, FLUSH_SECONDS)
            self._curves, self._due = {}, time.monotonic() + FLUSH_SECONDS
        except TabfitError as error:
            place = "a folder" if self._run.store.is_local else "the project's own store"
            note(f"{error} Training goes on; if this lasts, its model is saved in {place}.")
            self._due = float("inf")
