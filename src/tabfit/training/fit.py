"""From arrays and settings to trained predictors."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from tabfit.errors import TabfitError
from tabfit.features.dataset import Dataset
from tabfit.networks.build import build_network
from tabfit.networks.stack import Stack
from tabfit.predictor.predictor import Predictor, Recipe
from tabfit.settings.schema import Settings
from tabfit.table.summary import evenly
from tabfit.training.calibration import calibrate
from tabfit.training.callbacks import Progress, TimedCheckpoint
from tabfit.training.data import PADDING, StackData
from tabfit.training.linear import LinearModule
from tabfit.training.mlp import MlpModule
from tabfit.training.module import Curves, StackModule
from tabfit.training.trainer import (
    build_trainer,
    check_trainer_settings,
    choose_accelerator,
    training_conditions,
)

# Trials that differ in nothing else can share a stack.
STACKABLE = ("seed", "model.lr", "model.weight_decay")
HELD_OUT_ROWS = 50_000
SAMPLE_ROWS = 20_000


class Diverged(TabfitError):
    pass


@dataclass
class Fit:
    predictor: Predictor
    curves: Curves
    facts: dict[str, float]
    val_rows: np.ndarray
    val_predictions: np.ndarray
    """Out of fold: each by the one member that scores on its row."""


@dataclass(frozen=True)
class Watchers:
    logger: Logger | None = None
    advance: Callable[[float], object] | None = None
    checkpoint: Path | None = None


def fit(dataset: Dataset, settings: Settings, watchers: Watchers | None = None) -> Fit:
    (result,) = fit_stack(dataset, [settings], watchers)
    if isinstance(result, Diverged):
        raise result
    return result


def fit_stack(
    dataset: Dataset, trials: Sequence[Settings], watchers: Watchers | None = None
) -> list[Fit | Diverged]:
    """Train trials that differ only in STACKABLE settings. One that diverges fails alone."""
    started, settings, watchers = time.perf_counter(), trials[0], watchers or Watchers()
    check_trainer_settings(settings.trainer)
    data = StackData(dataset, trials)
    network = build_network(dataset.about.features, settings.model, len(data.seeds))
    data.attach(network)
    sample = torch.from_numpy(dataset.x[evenly(dataset.train_rows, SAMPLE_ROWS)])
    network.initialise([_generator(seed) for seed in data.seeds], sample)
    module = (LinearModule if settings.model.kind == "linear" else MlpModule)(network, data, trials)

    callbacks: list[Callback] = [Progress(watchers.advance)] if watchers.advance else []
    if checkpoint := watchers.checkpoint:
        callbacks.append(TimedCheckpoint(checkpoint, settings.trainer["checkpoint_seconds"]))
    step_work = module.best.numel() * data.length.batch_size
    accelerator = choose_accelerator(settings.trainer, step_work * data.length.steps)
    with training_conditions(step_work):
        trainer = build_trainer(settings.trainer, accelerator, callbacks, watchers.logger)
        resume_from = checkpoint if checkpoint and checkpoint.exists() else None
        trainer.fit(module, datamodule=data, ckpt_path=resume_from, weights_only=True)
        val_rows, held_out = _held_out_predictions(network, data)
        seconds = (time.perf_counter() - started) / len(trials)
        return [
            _result(module, trial, val_rows, held_out[trial], seconds)
            for trial in range(len(trials))
        ]


def _generator(seed: Sequence[int]) -> torch.Generator:
    return torch.Generator().manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))


@torch.no_grad()
def _held_out_predictions(network: Stack, data: StackData) -> tuple[np.ndarray, np.ndarray]:
    """The validation rows, and [trials, rows] of their predictions on the network's scale."""
    index = data.padded([evenly(rows, HELD_OUT_ROWS) for rows in data.val_rows])
    weights = network.named_weights()
    parts = [network.compute(weights, block.encoded) for block in data.blocks(index)]
    predictions = torch.cat(parts, dim=1).numpy() if parts else np.empty(index.shape)
    own = index[: len(data.members)]
    real = own != PADDING
    return own[real], predictions.reshape(data.trial_count, *own.shape)[:, real]


def _result(
    module: StackModule, trial: int, val_rows: np.ndarray, held_out: np.ndarray, seconds: float
) -> Fit | Diverged:
    data, settings = module.data, module.trials[trial]
    if module.diverged(trial) or not np.isfinite(held_out).all():
        return Diverged(
            f"Training diverged at model.lr={settings.model.lr:g}. Lower it, or scale the features."
        )
    first = trial * len(data.members)
    predicting = [first + at for at, member in enumerate(data.members) if member.predicts]
    network = build_network(data.dataset.about.features, settings.model, len(predicting))
    network.load_state_dict(
        {name: own[predicting] for name, own in module.network.state_dict().items()}
    )

    about = data.dataset.about
    recipe = Recipe(
        table_schema=about.table_schema,
        features=about.features,
        profiles=about.profiles,
        model=settings.model,
        members=len(predicting),
        target=data.target.model_copy(),
        level=settings.intervals.level,
    )
    predictor = Predictor(recipe, network)
    calibrate(predictor, data, val_rows, held_out)
    facts = {
        "steps": data.length.steps,
        "best_step": module.best_step[trial].item(),
        "train_seconds": seconds,
    }
    if isinstance(module, LinearModule) and module.penalties:
        facts["ridge_penalty"] = module.penalties[trial]
    return Fit(predictor, module.curves[trial], facts, val_rows, recipe.target.decode(held_out))
