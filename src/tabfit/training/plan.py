"""Who trains on what, and for how long."""

import math
from dataclasses import dataclass

import numpy as np

from tabfit.features.dataset import Dataset
from tabfit.settings.schema import LinearSettings, MlpSettings
from tabfit.splitters import Splitter

Model = LinearSettings | MlpSettings

NEWTON_ROWS = 8192
REWEIGHTING_ROUNDS = 40


@dataclass(frozen=True)
class Member:
    trains_on: tuple[int, ...]
    scores_on: int | None
    predicts: bool


def plan_members(split: Splitter, model: Model) -> list[Member]:
    """The members of one trial. Those that score come first."""
    folds = tuple(range(split.folds))
    on_all_rows = Member(folds, None, predicts=True)
    is_ensemble, repeats = model.kind == "mlp", getattr(model, "repeats", 1)
    if not split.holds_rows_out or len(folds) < 2:
        return [on_all_rows] * repeats
    if split.is_forecast:
        scored = folds[-min(len(folds) - 1, math.ceil(len(folds) / 4)) :]
        forecasters = repeats * math.ceil(len(folds) / 2) if is_ensemble else 1
        return [Member(folds[:fold], fold, False) for fold in scored] + [on_all_rows] * forecasters
    scorers = [Member(folds[:fold] + folds[fold + 1 :], fold, is_ensemble) for fold in folds]
    return scorers * repeats if is_ensemble else [*scorers, on_all_rows]


def sized(model: Model, data: Dataset) -> Model:
    """With the number of knots settled: fewer for few rows, many columns, or a forecast."""
    if isinstance(model, LinearSettings) or model.knots:
        return model
    split, knots = data.metadata.split, 128
    if data.metadata.features.number_count > 24:
        knots = 32
    elif split.train_rows < 3000 or split.is_forecast:
        knots = 64
    return model.model_copy(update={"knots": knots * (2 if model.effort >= 2 else 1)})


@dataclass(frozen=True)
class Length:
    batch_size: int
    steps: int
    epoch_steps: int
    shuffle: bool
    check_steps: tuple[int, ...]
    """After how many steps the losses are measured."""


def plan_length(data: Dataset, model: Model, member_rows: int) -> Length:
    """`member_rows` is the most that any member trains on."""
    if model.optimizer == "newton":
        batch_size = min(member_rows, NEWTON_ROWS)
        epochs = checks = 1 if model.loss == "mse" else REWEIGHTING_ROUNDS
    else:
        wanted = member_rows if model.batch_size == "full" else model.batch_size
        batch_size = min(member_rows, wanted or _suited_batch(data.metadata.split))
        epochs, checks = model.epochs or 0, model.checks
    epoch_steps = math.ceil(member_rows / batch_size)

    if epochs:
        marks = np.ceil(np.linspace(0, epochs, checks + 1)[1:]) * epoch_steps
    else:
        # A noisy target is learnt at once, so the first checks come early.
        turns = np.array([0.25, 0.5, *range(1, checks + 1)])
        marks = np.ceil(model.effort * _suited_steps(data) * turns / checks)
    check_steps = tuple(np.unique(marks).astype(int).tolist())
    shuffle = model.shuffle and model.optimizer != "newton" and batch_size < member_rows
    return Length(batch_size, check_steps[-1], epoch_steps, shuffle, check_steps)


def _largest_batch(split: Splitter) -> int:
    if split.train_rows >= 400_000:
        return 1024
    return 256 if split.is_forecast and split.train_rows < 200_000 else 512


def _suited_batch(split: Splitter) -> int:
    return int(np.clip(96 * (split.train_rows / 600) ** 0.5, 32, _largest_batch(split))) // 16 * 16


def _suited_steps(data: Dataset) -> float:
    split = data.metadata.split
    rows, batch = split.train_rows, _largest_batch(split)
    # Steps are cheap on a small table, and a precise target repays many of them.
    cheap = 0 if split.is_forecast else min(420, rows, 2.2e6 / (rows * data.x.shape[1]))
    # Four passes over the rows, until there are so many that fewer will do.
    passes = min(4 * rows / batch, 1600 * (rows / 200_000) ** 0.6 * min(1, 512 / batch))
    return max(100, 150 * (rows / 600) ** 0.28, cheap, passes)
