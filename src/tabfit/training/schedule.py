"""Which members train on which folds, and for how many steps."""

import bisect
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tabfit.features.dataset import Dataset
from tabfit.settings.schema import ModelSettings
from tabfit.splitters import Splitter

# The share of the steps for which the `plateau` schedule is level.
LEVEL_SHARE = 0.4
# An adaptive schedule takes at most this multiple of the usual steps.
LONGEST = 3
# From so many rows or columns, it takes no more than the usual ones.
EXTENDED_ROWS, EXTENDED_COLUMNS = 150_000, 300


class Member(NamedTuple):
    train: tuple[int, ...]
    validation: int | None
    predicts: bool


def plan_members(split: Splitter, is_bagged: bool, repeats: int = 1) -> list[Member]:
    """The members of one trial. Those with a validation fold come first.

    A bagged model predicts with the members of its cross-validation. That will not do for a
    forecast, as they lack the newest rows.
    """
    on_all_rows, folds = Member(tuple(range(split.folds)), None, True), split.cross_validation()
    if not folds:
        return [on_all_rows] * repeats
    if is_bagged and not split.is_forecast:
        return [Member(*fold, predicts=True) for fold in folds] * repeats
    predicting = repeats * math.ceil(split.folds / 2) if is_bagged else 1
    return [Member(*fold, predicts=False) for fold in folds] + [on_all_rows] * predicting


@dataclass(frozen=True)
class Schedule:
    batch_size: int
    epoch_steps: int
    check_steps: tuple[int, ...]
    """After how many steps the losses are measured. Lightning sees each stretch as an epoch."""
    shuffle: bool
    is_full_batch: bool = False
    """Whether a solver adds up a whole epoch for each update."""
    adapts_from: int | None = None
    """The usual number of steps, if validation decides at which check each trial ends."""
    cheap_steps: float = 0
    """Up to so many, even a slight improvement is worth more steps."""

    @property
    def steps(self) -> int:
        """The most that a trial takes."""
        return self.check_steps[-1]

    @property
    def usual_steps(self) -> int:
        return self.adapts_from or self.steps

    def next_check(self, step: float) -> int:
        """The first at or after `step`, or else the last."""
        return self.check_steps[bisect.bisect_left(self.check_steps, min(step, self.steps))]


def plan_schedule(
    dataset: Dataset, model: ModelSettings, member_rows: int, is_adaptive: bool = False
) -> Schedule:
    """For mini-batch training. `member_rows` is the most that any member trains on."""
    wanted = member_rows if model.batch_size == "full" else model.batch_size
    batch_size = min(member_rows, wanted or _suited_batch(dataset.split))
    epoch_steps = math.ceil(member_rows / batch_size)
    adapts_from = None
    if model.epochs:
        marks = np.ceil(np.linspace(0, model.epochs, model.checks + 1)[1:]) * epoch_steps
    else:
        checks = round(model.checks * (_longest(dataset) if is_adaptive else 1))
        # A noisy target is learnt at once, so the first checks come early.
        turns = np.array([0.25, 0.5, *range(1, model.checks), *range(model.checks, checks + 1, 2)])
        usual = suited_steps(dataset, is_adaptive)
        marks = np.ceil(model.effort * usual * turns / model.checks)
        adapts_from = int(marks[model.checks + 1]) if is_adaptive else None
    check_steps = tuple(np.unique(marks).astype(int).tolist())
    shuffle = model.shuffle and batch_size < member_rows
    cheap = math.ceil(model.effort * suited_steps(dataset))
    return Schedule(
        batch_size, epoch_steps, check_steps, shuffle, adapts_from=adapts_from, cheap_steps=cheap
    )


def lr_factors(model: ModelSettings, step: np.ndarray, length: Any, usual: int) -> np.ndarray:
    """The share of the learning rate at each `step`, from 1, of a training of this `length`."""
    left = np.maximum(length + 1 - step, 0) / length
    shape = {
        "constant": np.ones_like(left),
        "linear": left,
        "cosine": np.sin(left * np.pi / 2) ** 2,
        "plateau": np.minimum(1, left / (1 - LEVEL_SHARE)),
    }[model.schedule]
    return np.minimum(shape, step / max(1, model.warmup * usual))


def _longest(dataset: Dataset) -> float:
    """As a multiple of the usual steps, which on a long or wide table take long as it is."""
    room = min(EXTENDED_ROWS / dataset.split.train_rows, EXTENDED_COLUMNS / dataset.x.shape[1])
    return float(np.clip(room, 1, LONGEST))


def _largest_batch(split: Splitter) -> int:
    if split.train_rows >= 400_000:
        return 1024
    return 256 if split.is_forecast and split.train_rows < 200_000 else 512


def _suited_batch(split: Splitter) -> int:
    return int(np.clip(96 * (split.train_rows / 600) ** 0.5, 32, _largest_batch(split))) // 16 * 16


def suited_steps(dataset: Dataset, is_adaptive: bool = False) -> float:
    split = dataset.split
    rows, batch = split.train_rows, _largest_batch(split)
    # Steps are cheap on a small table, and a precise target repays many of them. An adaptive
    # schedule finds that out for itself.
    cheap = min(420, rows, 2.2e6 / (rows * dataset.x.shape[1]))
    cheap *= not (split.is_forecast or is_adaptive)
    # Four passes over the rows, until there are so many that fewer will do.
    passes = min(4 * rows / batch, 1600 * (rows / 200_000) ** 0.6 * min(1, 512 / batch))
    return max(100, 150 * (rows / 600) ** 0.28, cheap, passes)
