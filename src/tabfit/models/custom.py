"""`model=custom`: a user's `nn.Module` or LightningModule, trained once for each fold."""

import math
from collections.abc import Sequence
from dataclasses import replace
from types import MethodType
from typing import Any, Literal, Self

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from tabfit.errors import TabfitError, counted
from tabfit.features.dataset import Dataset
from tabfit.models import Fitted, Model
from tabfit.networks.onnx import OnnxArchitecture
from tabfit.objectives import Objective
from tabfit.training import encoded_rows
from tabfit.training.callbacks import Curves, Monitors
from tabfit.training.data import Loader, MemberRows
from tabfit.training.encoded_rows import EncodedRows
from tabfit.training.initialisation import generator
from tabfit.training.module import DIVERGED
from tabfit.training.onnx_export import export_networks
from tabfit.training.schedule import Schedule, plan_members, plan_schedule
from tabfit.training.trainer import (
    TrainerSettings,
    build_object,
    build_trainer,
    compute_dtype,
    run_trainer,
    training_conditions,
)
from tabfit.training.user_module import (
    PROBE_ROWS,
    LossCheck,
    NetworkModule,
    SizedLoader,
    target_shape,
)
from tabfit.user_code import user_code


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
        schedule = self._plan(dataset, rows.most)
        empty = OnnxArchitecture(members=1, graph_bytes=0, description="").build(dataset.features)
        tables = [EncodedRows(dataset, objective, empty, [member]) for member in members]
        probe = tables[0].block(np.resize(rows.train[0], (1, PROBE_ROWS))).encoded[0][0]
        weights = self._check(probe, objective)

        networks, checks, outputs = [], [], []
        for at, encoded in enumerate(tables):
            if len(dataset.x) * encoded.row_bytes <= encoded_rows.HELD_BYTES:
                encoded.hold(np.arange(len(dataset.x)))
            torch.manual_seed(generator((self.seed, at)).initial_seed())
            networks.append(network := self._build(probe.shape[1]))
            check = LossCheck(
                network, self, objective, encoded, rows, at, self.seed, schedule, monitors
            )
            with training_conditions(weights * schedule.batch_size):
                self._train(check, probe, trainer)
            checks.append(check)
            outputs.append(check.predict(rows.validation[at]))
            encoded.release()

        val_rows, out_of_fold = rows.pool(outputs)
        facts = {"steps": schedule.steps, "best_step": max(float(c.best.step) for c in checks)}
        if not all(check.best.train_loss <= DIVERGED * check.loss_of_zero for check in checks):
            return Fitted(empty, val_rows, out_of_fold, {}, facts, diverged=True)
        predicting = [n for n, member in zip(networks, members, strict=True) if member.predicts]
        graph = export_networks(predicting, probe, self._name)
        title = f"{counted(len(predicting), 'member')} of {weights:,} weights each"
        architecture = OnnxArchitecture(
            members=len(predicting), graph_bytes=len(graph), description=f"{title}\n{networks[0]}"
        )
        ensemble = architecture.build(dataset.features)
        ensemble.shared_graph[:] = np.frombuffer(graph, dtype=np.uint8)
        ensemble.encoder.target_encoding[:] = tables[0].final_encoding
        curves = _mean_curves([check.curves for check in checks])
        return Fitted(ensemble, val_rows, out_of_fold, curves, facts)

    def _plan(self, dataset: Dataset, member_rows: int) -> Schedule:
        """With epochs of one length, which schedulers expect; real ones if they are asked for."""
        schedule = plan_schedule(dataset, self, member_rows)
        count = self.epochs or self.checks
        length = math.ceil(schedule.steps / count)
        return replace(schedule, check_steps=tuple(range(length, length * count + 1, length)))

    @property
    def _name(self) -> str:
        return f"model.network: {self.network.get('_target_')}"

    def _build(self, n_features: int) -> nn.Module:
        network = build_object(self.network, "model.network", n_features=n_features)
        if not isinstance(network, nn.Module):
            raise TabfitError(f"{self._name} is no torch.nn.Module.")
        return network

    def _check(self, probe: Tensor, objective: Objective) -> int:
        """Find out before training what would fail after it. Returns the number of weights."""
        network = self._build(probe.shape[1]).eval()
        if isinstance(network, LightningModule) and objective.variance_power:
            raise TabfitError(
                f"{self._name} has a loss of its own, so model.loss={self.loss} cannot apply. Give "
                "a plain nn.Module."
            )
        with user_code(f"{self._name} fails on float32 {list(probe.shape)}"), torch.no_grad():
            output = network(probe)
        if getattr(output, "shape", None) not in ((PROBE_ROWS,), (PROBE_ROWS, 1)):
            found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise TabfitError(
                f"{self._name} returns {found} for {PROBE_ROWS} rows; it must return a tensor of "
                "[rows] or [rows, 1]."
            )
        export_networks([network], probe, self._name)
        return sum(map(torch.numel, network.parameters()))

    def _train(self, check: LossCheck, probe: Tensor, settings: TrainerSettings) -> None:
        module, schedule = check.network, check.schedule
        if isinstance(module, LightningModule):
            y_shape = target_shape(module, probe)
            if type(module).validation_step is LightningModule.validation_step:
                # So that callbacks' validation hooks run; `check` logs the loss.
                module.validation_step = MethodType(lambda *_: None, module)  # type: ignore[method-assign]
        else:
            module, y_shape = NetworkModule(module, self, check.objective, schedule.steps), ()
        validation = [check.batch(check.val_rows, y_shape)] if len(check.val_rows) else None
        is_bfloat16 = compute_dtype(settings, tolerates_bfloat16=False) == torch.bfloat16
        trainer = build_trainer(
            settings,
            [check],
            [check.logger],
            max_epochs=len(schedule.check_steps),
            limit_val_batches=int(bool(validation)),
            gradient_clip_val=settings.get("gradient_clip_val"),
            precision="bf16-mixed" if is_bfloat16 else "32-true",
        )
        with user_code(f"{self._name} failed in training"):
            run_trainer(
                trainer,
                module,
                train_dataloaders=SizedLoader(
                    lambda: check.batches(y_shape), schedule.check_steps[0]
                ),
                val_dataloaders=validation and Loader(lambda: iter(validation or ())),
            )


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
