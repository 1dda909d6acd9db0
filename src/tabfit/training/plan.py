"""Who trains on what, and for how long."""

import math
from dataclasses import dataclass

import numpy as np

from tabfit.settings.schema import LinearSettings, MlpSettings
from tabfit.table.splits import Split

NEWTON_ROWS = 8192
REWEIGHTING_ROUNDS = 40
FORECASTERS = 3


@dataclass(frozen=True)
class Member:
    trains_on: tuple[int, ...]
    scores_on: int | None
    predicts: bool


def plan_members(split: Split, model: LinearSettings | MlpSettings) -> list[Member]:
    """The members of one trial; those that score come first."""
    folds = tuple(range(split.folds))
    on_all_rows = Member(folds, None, predicts=True)
    if split.by == "none" or split.folds < 2:
        return [on_all_rows]
    is_ensemble = model.kind == "mlp"
    if split.by == "time":
        scorers = [Member(folds[:fold], fold, False) for fold in folds[(len(folds) + 1) // 2 :]]
        return scorers + [on_all_rows] * (FORECASTERS if is_ensemble else 1)
    scorers = [Member(folds[:fold] + folds[fold + 1 :], fold, is_ensemble) for fold in folds]
    return scorers if is_ensemble else [*scorers, on_all_rows]


@dataclass(frozen=True)
class Length:
    batch_size: int
    steps: int
    epoch_steps: int
    shuffle: bool
    check_steps: tuple[int, ...]
    """After how many steps the losses are measured."""


def plan_length(rows: int, model: LinearSettings | MlpSettings) -> Length:
    """`rows` is the most that any member trains on."""
    if model.optimizer == "newton":
        batch_size = min(rows, NEWTON_ROWS)
        epochs = checks = 1 if model.loss == "mse" else REWEIGHTING_ROUNDS
    else:
        suited = int(np.clip(64 * (rows / 600) ** 0.5, 32, 512)) // 16 * 16
        batch_size = rows if model.batch_size == "full" else min(rows, model.batch_size or suited)
        epochs, checks = model.epochs or 0, model.checks
    epoch_steps = math.ceil(rows / batch_size)
    steps = epochs * epoch_steps or max(1, round(model.effort * _suited_steps(rows, batch_size)))
    # With a number of epochs, checks fall on their ends.
    unit = epoch_steps if epochs else 1
    marks = np.unique(np.ceil(np.linspace(0, steps // unit, checks + 1)[1:]).astype(int)) * unit
    shuffle = model.shuffle and model.optimizer != "newton" and batch_size < rows
    return Length(batch_size, steps, epoch_steps, shuffle, tuple(marks.tolist()))


def _suited_steps(rows: int, batch_size: int) -> float:
    return max(100, 160 * (rows / 600) ** 0.36)
