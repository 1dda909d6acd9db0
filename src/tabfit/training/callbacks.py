"""How a training is watched from outside: progress, curves and checkpoints."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger

from tabfit.files import replacing

Curves = dict[str, list[tuple[int, float]]]


@dataclass(frozen=True)
class Monitors:
    on_curves: Callable[[Curves], object] | None = None
    """Is given the first trial's curves so far, at each check."""
    on_progress: Callable[[float], object] | None = None
    """Is given each further share of the training that is done."""
    checkpoint: Path | None = None
    """Training is saved here now and then, and resumes from it."""


class Progress(Callback):
    def __init__(self, monitors: Monitors) -> None:
        self._monitors, self._reported = monitors, 0.0

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self._reach(module.progress)

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        if self._monitors.on_curves and module.curves[0]:
            self._monitors.on_curves(module.curves[0])

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._reach(1.0)

    def _reach(self, share: float) -> None:
        share = max(share, self._reported)  # An adaptive schedule's end can move away.
        if self._monitors.on_progress:
            self._monitors.on_progress(share - self._reported)
        self._reported = share


class TimedCheckpoint(Callback):
    """Saves whole or not at all, and between two blocks, where training can resume exactly."""

    def __init__(self, path: Path, seconds: float) -> None:
        self._path, self._seconds, self._last = path, seconds, time.monotonic()

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if time.monotonic() - self._last >= self._seconds and module.can_checkpoint:
            with replacing(self._path) as draft:
                trainer.save_checkpoint(draft, weights_only=False)
            self._last = time.monotonic()


class CurveLogger(Logger):
    """Keeps what a user's callbacks and modules log, so that it reaches the run too."""

    name = "tabfit"
    version = 0

    def __init__(self, position: Callable[[], int]) -> None:
        super().__init__()
        self._position = position
        self._points: dict[str, dict[int, float]] = {}

    @property
    def curves(self) -> Curves:
        return {name: list(points.items()) for name, points in self._points.items()}

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for name, value in metrics.items():
            if name != "epoch" and math.isfinite(value):
                self._points.setdefault(name, {})[self._position()] = float(value)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        pass
