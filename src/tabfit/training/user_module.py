"""Training one user's network on one fold, in Lightning's ordinary loop."""

import math
import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tabfit.objectives import Objective
from tabfit.settings.schema import ModelSettings
from tabfit.training.callbacks import CurveLogger, Curves, Monitors
from tabfit.training.data import Loader, MemberRows
from tabfit.training.encoded_rows import EncodedRows
from tabfit.training.schedule import Schedule, lr_factors
from tabfit.training.stopping import BestWeights
from tabfit.training.trainer import AUXILIARY, build_trainer, run_trainer

OPTIMIZERS: dict[str, Any] = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}
# A prime, so that a tensor of [rows, rows] can only come from broadcasting.
PROBE_ROWS = 13


class NetworkModule(LightningModule):
    """Trains a plain `nn.Module` with the objective, optimizer and schedule of the settings."""

    def __init__(
        self, network: nn.Module, settings: ModelSettings, objective: Objective, steps: int
    ) -> None:
        super().__init__()
        self.network, self.settings, self.objective = network, settings, objective
        self._factors = np.append(lr_factors(settings, np.arange(steps) + 1, steps, steps), 0)

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x).reshape(-1)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return self.objective.loss(self(batch[0]), batch[1]).mean()

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        """`LossCheck` logs the losses, as it does for a user's LightningModule."""

    def configure_optimizers(self) -> Any:
        decay = self.settings.weight_decay or 0
        optimizer = OPTIMIZERS[self.settings.optimizer](
            self.parameters(), lr=self.settings.lr, weight_decay=decay
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda at: float(self._factors[at])
        )
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class LossCheck(Callback):
    """Feeds one member its batches, measures its losses at each check, and keeps its best state."""

    def __init__(
        self,
        network: nn.Module,
        settings: ModelSettings,
        objective: Objective,
        encoded: EncodedRows,
        rows: MemberRows,
        member: int,
        seed: int,
        schedule: Schedule,
        monitors: Monitors,
    ) -> None:
        self.network, self.objective, self.schedule = network, objective, schedule
        self._settings, self._encoded, self._monitors = settings, encoded, monitors
        self._train_rows, self._checked_rows = rows.train[member], rows.train_checked[member]
        self.val_rows, self._share = rows.validation_checked[member], 1 / len(rows.members)
        self._random = np.random.default_rng([seed, member])
        self._order = np.empty(0, dtype=np.int32)
        self._losses: dict[str, Tensor] = {}
        self._steps_done, self._best_state = 0, deepcopy(network.state_dict())
        self._curves: Curves = {}
        self._logs_train = self._adds_val = True
        self.best = BestWeights(settings, schedule, 1, (1, 0))
        self.logger = CurveLogger(lambda: self._position)
        y = encoded.y[self._checked_rows]
        self.loss_of_zero = float(objective.loss(0 * y, y).mean()) + 1e-6

    @property
    def curves(self) -> Curves:
        return self.logger.curves | self._curves

    @property
    def _position(self) -> int:
        """That of the next check, so that what is logged on the way lands on the same points."""
        step = self.schedule.next_check(self._steps_done)
        return step // (self.schedule.epoch_steps if self._settings.epochs else 1)

    def batch(
        self, rows: np.ndarray, y_shape: tuple[int, ...], for_training: bool = False
    ) -> tuple[Tensor, Tensor]:
        block = self._encoded.block(rows[None], for_training)
        return block.encoded[0][0], block.y.view(-1, *y_shape)

    def batches(self, y_shape: tuple[int, ...]) -> Iterator[tuple[Tensor, Tensor]]:
        """Those until the next check. All are full, as batch normalisation fails on one row."""
        size = self.schedule.batch_size
        for _ in range(self.schedule.check_steps[0]):
            while len(self._order) < size:
                self._order = np.concatenate([self._order, self._epoch()])
            rows, self._order = self._order[:size], self._order[size:]
            yield self.batch(rows, y_shape, for_training=True)

    def _epoch(self) -> np.ndarray:
        """Batches have no weights, so rows are drawn in proportion to theirs."""
        rows, weight = self._train_rows, self._encoded.weight[self._train_rows].astype(np.float64)
        if np.ptp(weight):
            return self._random.choice(rows, len(rows), p=weight / weight.sum())
        return self._random.permutation(rows) if self.schedule.shuffle else rows

    @torch.no_grad()
    def predict(self, rows: np.ndarray, for_training: bool = False) -> np.ndarray:
        modes = {module: module.training for module in self.network.modules()}
        device = next(self.network.parameters(), torch.empty(0)).device
        self.network.eval()
        pieces = np.array_split(rows, math.ceil(len(rows) / 4096)) if len(rows) else []
        batches = (self.batch(piece, (), for_training)[0].to(device) for piece in pieces)
        outputs = [self.network(x).reshape(-1).float().cpu() for x in batches]
        for module, mode in modes.items():
            module.training = mode
        return torch.cat([torch.empty(0), *outputs]).numpy()

    def on_train_batch_end(self, *_: Any) -> None:
        self._steps_done += 1
        if self._monitors.on_progress:
            self._monitors.on_progress(self._share / self.schedule.steps)

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._measure("val_loss", self.val_rows, module.log if self._has_no_step(module) else None)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.current_epoch == 0:
            self._adds_val = "val_loss" not in trainer.callback_metrics
        if self._adds_val:  # Their validation_step logs other things.
            trainer.callback_metrics["val_loss"] = (
                self._losses["val_loss"][0] * self.objective.loss_unit
            )

    @staticmethod
    def _has_no_step(module: LightningModule) -> bool:
        return isinstance(module, NetworkModule) or "validation_step" in vars(module)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.current_epoch == 0:  # Lightning refuses a name that is logged in two ways.
            self._logs_train = "train_loss" not in trainer.callback_metrics
        self._measure("train_loss", self._checked_rows, module.log if self._logs_train else None)
        losses, self._losses = self._losses, {}
        step = self._steps_done
        self.best.update(torch.empty(1, 0), step, losses["train_loss"], losses.get("val_loss"))
        if self.best.step == step:
            self._best_state = deepcopy(self.network.state_dict())
        trainer.should_stop |= not self.best.running.any()

    def on_train_end(self, *_: Any) -> None:
        self.network.load_state_dict(self._best_state)

    def _measure(self, name: str, rows: np.ndarray, log: Callable[..., None] | None) -> None:
        output = self.predict(rows, for_training=rows is self._checked_rows)
        by_row = self.objective.loss(output, self._encoded.y[rows])
        loss = float(np.average(by_row, weights=self._encoded.weight[rows]))
        self._losses[name] = torch.tensor([loss])
        loss *= self.objective.loss_unit
        if math.isfinite(loss):
            self._curves.setdefault(name, []).append((self._position, loss))
        if log:
            log(name, loss, batch_size=1)


class BroadcastSpy(TorchFunctionMode):
    """Counts results of [rows, rows], as from subtracting [rows] from [rows, 1]."""

    count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        shapes = {tensor.shape for tensor in args[:2] if isinstance(tensor, Tensor)}
        self.count += isinstance(result, Tensor) and result.shape == (PROBE_ROWS, PROBE_ROWS)
        self.count += "loss" in getattr(func, "__name__", "") and len(shapes) > 1
        return result


def target_shape(module: LightningModule, probe: Tensor) -> tuple[int, ...]:
    """That of one row's target. The wrong one would broadcast, and silently train on nonsense."""

    def broadcasts(shape: tuple[int, ...]) -> float:
        trainer = build_trainer(AUXILIARY, [], [], max_epochs=2, limit_val_batches=0)
        batches = [(probe, torch.zeros(PROBE_ROWS, *shape))] * 2
        try:
            with warnings.catch_warnings(action="ignore"), BroadcastSpy() as spy:
                run_trainer(
                    trainer, deepcopy(module), train_dataloaders=SizedLoader(batches.__iter__, 2)
                )
        except Exception:  # If neither shape works, the real training says why.
            return 1000 + spy.count
        return spy.count

    return min([(), (1,)], key=broadcasts)


@dataclass(frozen=True)
class SizedLoader(Loader):
    """With a length, from which schedulers take the number of steps."""

    length: int

    def __len__(self) -> int:
        return self.length
