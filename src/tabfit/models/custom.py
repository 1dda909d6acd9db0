"""`model=custom`: a user's `nn.Module` or LightningModule, trained once for each fold."""

import io
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from copy import deepcopy
from types import MethodType
from typing import Any, Literal, Self

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tabfit.errors import TabfitError, counted
from tabfit.features.dataset import Dataset
from tabfit.models import Fitted, Model, generator
from tabfit.networks.onnx import OnnxArchitecture, open_graph, run_graph
from tabfit.objectives import Objective
from tabfit.training import encoded_rows
from tabfit.training.callbacks import CurveLogger, Curves, Monitors
from tabfit.training.data import Loader, MemberRows
from tabfit.training.encoded_rows import EncodedRows
from tabfit.training.module import DIVERGED, BestWeights
from tabfit.training.schedule import Schedule, lr_factors, plan_members, plan_schedule
from tabfit.training.trainer import (
    TrainerSettings,
    build_object,
    build_trainer,
    run_trainer,
    training_conditions,
)
from tabfit.user_code import user_code

OPTIMIZERS: dict[str, Any] = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}
# A prime, so that a tensor of [rows, rows] can only come from broadcasting.
PROBE_ROWS = 13
BLOCK_FLOATS = 4_000_000


class CustomModel(Model):
    optimizer: Literal["sgd", "adam", "adamw"]
    network: dict[str, Any]

    @classmethod
    def fit(
        cls,
        trials: Sequence[Self],
        dataset: Dataset,
        objective: Objective,
        trainer: TrainerSettings,
        monitors: Monitors,
    ) -> list[Fitted]:
        with torch.random.fork_rng(devices=[]):
            return [trial._fit(dataset, objective, trainer, monitors) for trial in trials]

    def _fit(
        self, dataset: Dataset, objective: Objective, trainer: TrainerSettings, monitors: Monitors
    ) -> Fitted:
        rows = MemberRows(dataset, members := plan_members(dataset.split, is_bagged=True))
        schedule = plan_schedule(dataset, self, rows.most)
        empty = OnnxArchitecture(members=1, graph_bytes=0, description="").build(dataset.features)
        tables = [EncodedRows(dataset, objective, empty, [member]) for member in members]
        probe = tables[0].block(np.resize(rows.train[0], (1, PROBE_ROWS))).encoded[0][0]
        weights = self._check(probe)

        networks, checks, outputs = [], [], []
        for at, encoded in enumerate(tables):
            if len(dataset.x) * encoded.row_bytes <= encoded_rows.HELD_BYTES:
                encoded.hold(np.arange(len(dataset.x)))
            torch.manual_seed(generator((self.seed, at)).initial_seed())
            networks.append(network := self._build(probe.shape[1]))
            check = LossCheck(network, self, objective, encoded, rows, at, schedule, monitors)
            with training_conditions(weights * schedule.batch_size):
                self._train(check, probe, trainer)
            checks.append(check)
            outputs.append(check.predict(rows.out_of_fold[at]))
            encoded.release()

        val_rows, out_of_fold = rows.pool(outputs)
        facts = {"steps": schedule.steps, "best_step": max(float(c.best.step) for c in checks)}
        if not all(check.best.train_loss <= DIVERGED * check.loss_of_zero for check in checks):
            return Fitted(empty, val_rows, out_of_fold, {}, facts, diverged=True)
        predicting = [n for n, member in zip(networks, members, strict=True) if member.predicts]
        graph = self._export(predicting, probe)
        title = f"{counted(len(predicting), 'member')} of {weights:,} weights each"
        architecture = OnnxArchitecture(
            members=len(predicting), graph_bytes=len(graph), description=f"{title}\n{networks[0]}"
        )
        ensemble = architecture.build(dataset.features)
        ensemble.shared_graph.copy_(torch.frombuffer(bytearray(graph), dtype=torch.uint8))
        ensemble.encoder.target_encoding[:] = tables[0].final_encoding
        curves = _mean_curves([check.curves for check in checks])
        return Fitted(ensemble, val_rows, out_of_fold, curves, facts)

    @property
    def _name(self) -> str:
        return f"model.network: {self.network.get('_target_')}"

    def _build(self, n_features: int) -> nn.Module:
        network = build_object(self.network, "model.network", n_features=n_features)
        if not isinstance(network, nn.Module):
            raise TabfitError(f"{self._name} is no torch.nn.Module.")
        return network

    def _check(self, probe: Tensor) -> int:
        """Find out before training what would fail after it. Returns the number of weights."""
        network = self._build(probe.shape[1]).eval()
        with user_code(f"{self._name} fails on float32 {list(probe.shape)}"), torch.no_grad():
            output = network(probe)
        if getattr(output, "shape", None) not in ((PROBE_ROWS,), (PROBE_ROWS, 1)):
            found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise TabfitError(
                f"{self._name} returns {found} for {PROBE_ROWS} rows; it must return a tensor of "
                "[rows] or [rows, 1]."
            )
        self._export([network], probe)
        return sum(map(torch.numel, network.parameters()))

    def _train(self, check: "LossCheck", probe: Tensor, settings: TrainerSettings) -> None:
        module, schedule = check.network, check.schedule
        if isinstance(module, LightningModule):
            y_shape = _target_shape(module, probe)
            if type(module).validation_step is LightningModule.validation_step:
                # So that callbacks' validation hooks run; `check` logs the loss.
                module.validation_step = MethodType(lambda *_: None, module)  # type: ignore[method-assign]
        else:
            module, y_shape = NetworkModule(module, self, check.objective, schedule.steps), ()
        validation = [check.batch(check.val_rows, y_shape)] if len(check.val_rows) else None
        trainer = build_trainer(
            settings,
            [check],
            [check.logger],
            max_epochs=len(schedule.check_steps),
            limit_val_batches=int(bool(validation)),
            gradient_clip_val=settings.get("gradient_clip_val"),
            precision="bf16-mixed" if str(settings["precision"]).startswith("bf16") else "32-true",
        )
        with user_code(f"{self._name} failed in training"):
            run_trainer(
                trainer,
                module,
                train_dataloaders=Loader(lambda: check.batches(y_shape)),
                val_dataloaders=validation and Loader(lambda: iter(validation or ())),
            )

    def _export(self, networks: list[nn.Module], probe: Tensor) -> bytes:
        """One ONNX graph of all networks, checked against them on another number of rows."""
        ensemble, rows = Stacked(networks).eval(), {0: torch.export.Dim("rows")}
        with (
            user_code(f"{self._name} cannot be exported to ONNX"),
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            torch.no_grad(),
        ):
            silenced = logging.root.manager.disable
            logging.disable(logging.ERROR)
            try:
                program = torch.onnx.export(ensemble, (probe,), dynamic_shapes=(rows,))
            finally:
                logging.disable(silenced)
            assert program is not None
            proto = program.model_proto
            for node in (proto.graph, *proto.graph.node):  # They quote the user's source and paths.
                del node.metadata_props[:]
            session = open_graph(graph := proto.SerializeToString())
            found = torch.cat([run_graph(session, part) for part in probe.split([1, 4, 8])], dim=1)
            agrees = torch.allclose(found, ensemble(probe), rtol=1e-3, atol=1e-3, equal_nan=True)
        if not agrees:
            raise TabfitError(
                f"{self._name} gives a row another output in another batch, or when run again. In "
                "eval mode, `forward` must depend on each row alone."
            )
        return graph


class Stacked(nn.Module):
    """[rows, features] → [networks, rows]."""

    def __init__(self, networks: list[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([network(x).reshape(-1).float() for network in self.networks])


class NetworkModule(LightningModule):
    """Trains a plain `nn.Module` with the objective, optimizer and schedule of the settings."""

    def __init__(
        self, network: nn.Module, settings: CustomModel, objective: Objective, steps: int
    ) -> None:
        super().__init__()
        self.network, self.settings, self.objective = network, settings, objective
        self._factors = np.append(lr_factors(settings, steps), 0)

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
        settings: CustomModel,
        objective: Objective,
        encoded: EncodedRows,
        rows: MemberRows,
        member: int,
        schedule: Schedule,
        monitors: Monitors,
    ) -> None:
        self.network, self.objective, self.schedule = network, objective, schedule
        self._settings, self._encoded, self._monitors = settings, encoded, monitors
        self._train_rows, self._checked_rows = rows.train[member], rows.train_checked[member]
        self.val_rows, self._share = rows.validation_checked[member], 1 / len(rows.members)
        self._random = np.random.default_rng([settings.seed, member])
        self._order = np.empty(0, dtype=np.int32)
        self._losses: dict[str, Tensor] = {}
        self._steps_done, self._best_state = 0, deepcopy(network.state_dict())
        self._curves: Curves = {}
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
        step = next((at for at in self.schedule.check_steps if at >= self._steps_done), 0)
        return step // (self.schedule.epoch_steps if self._settings.epochs else 1)

    def batch(
        self, rows: np.ndarray, y_shape: tuple[int, ...], for_training: bool = False
    ) -> tuple[Tensor, Tensor]:
        block = self._encoded.block(rows[None], for_training)
        return block.encoded[0][0], block.y.view(-1, *y_shape)

    def batches(self, y_shape: tuple[int, ...]) -> Iterator[tuple[Tensor, Tensor]]:
        """Those until the next check. All are full, as batch normalisation fails on one row."""
        size = self.schedule.batch_size
        steps = next(at for at in self.schedule.check_steps if at > self._steps_done)
        for _ in range(steps - self._steps_done):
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
        is_theirs = not isinstance(module, NetworkModule) and "validation_step" not in vars(module)
        self._measure("val_loss", self.val_rows, None if is_theirs else module.log)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        is_theirs = "train_loss" in trainer.callback_metrics and "train_loss" not in self._curves
        self._logs_train = getattr(self, "_logs_train", not is_theirs)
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
        loss *= self.objective.scale**self.objective.degree
        if math.isfinite(loss):
            self._curves.setdefault(name, []).append((self._position, loss))
        if log:
            log(name, loss, batch_size=1)


class BroadcastSpy(TorchFunctionMode):
    """Notices a result of [rows, rows], as from subtracting [rows] from [rows, 1]."""

    has_seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.has_seen |= isinstance(result, Tensor) and result.shape == (PROBE_ROWS, PROBE_ROWS)
        self.has_seen |= "loss" in getattr(func, "__name__", "") and _differ_in_shape(args)
        return result


def _differ_in_shape(arguments: Any) -> bool:
    return len({tensor.shape for tensor in arguments[:2] if isinstance(tensor, Tensor)}) > 1


def _target_shape(module: LightningModule, probe: Tensor) -> tuple[int, ...]:
    """That of one row's target. The wrong one would broadcast, and silently train on nonsense."""

    def broadcasts(shape: tuple[int, ...]) -> bool:
        trial, batch = deepcopy(module), (probe, torch.zeros(PROBE_ROWS, *shape))
        takes_index = trial.training_step.__code__.co_argcount != 2
        # It may well fail without a Trainer, but seldom before its loss.
        with suppress(Exception), warnings.catch_warnings(action="ignore"), BroadcastSpy() as spy:
            trial.training_step(batch, *[0] * takes_index)
        return spy.has_seen

    return (1,) if broadcasts(()) and not broadcasts((1,)) else ()


def _mean_curves(members: list[Curves]) -> Curves:
    points: dict[str, dict[int, list[float]]] = {}
    for curves in members:
        for name, curve in curves.items():
            for position, value in curve:
                points.setdefault(name, {}).setdefault(position, []).append(value)
    return {
        name: [(position, float(np.mean(values))) for position, values in sorted(curve.items())]
        for name, curve in points.items()
    }
