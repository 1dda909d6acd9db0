"""Progress and checkpoints."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer

from tabfit.files import replacing


class Progress(Callback):
    def __init__(self, advance: Callable[[float], object]) -> None:
        """`advance` is given each further share of the training that is done."""
        self._advance, self._reported = advance, 0.0

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self._reach(module.data.steps_done / module.data.length.steps)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._reach(1.0)

    def _reach(self, share: float) -> None:
        self._advance(share - self._reported)
        self._reported = share


class TimedCheckpoint(Callback):
    """Lightning's ModelCheckpoint counts `optimizer.step` calls, which blocks do not make."""

    def __init__(self, path: Path, seconds: float) -> None:
        self._path, self._seconds, self._last = path, seconds, time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if time.monotonic() - self._last >= self._seconds and module.can_checkpoint:
            with replacing(self._path) as draft:
                trainer.save_checkpoint(draft, weights_only=False)
            self._last = time.monotonic()
