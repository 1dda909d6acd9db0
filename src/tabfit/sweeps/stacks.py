"""Which trials share their data, and which share a stack."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tabfit.features.dataset import Dataset
from tabfit.networks.build import build_network
from tabfit.settings.digests import digest
from tabfit.settings.naming import short_form
from tabfit.settings.schema import Settings
from tabfit.training.fit import STACKABLE
from tabfit.training.plan import plan_length, plan_members, sized

# On a processor, more members a stack gain nothing, and an interruption loses more.
MOST_CPU_MEMBERS = 32
# Weights, gradients, two running averages, the best weights and a temporary.
WEIGHT_COPIES = 6


@dataclass(eq=False)
class Trial:
    settings: Settings
    varied: dict[str, Any]

    @property
    def name(self) -> str:
        return short_form(self.varied) or self.settings.model.name


def data_key(settings: Settings) -> str:
    return digest(settings.model_dump(include={"data", "split", "features"}))


def stack_key(settings: Settings) -> str:
    return digest({key: value for key, value in settings.flat().items() if key not in STACKABLE})


def grouped(trials: Iterable[Trial], key: Callable[[Settings], str]) -> list[list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(key(trial.settings), []).append(trial)
    return list(groups.values())


def form_stacks(
    trials: Sequence[Trial], dataset: Dataset, workers: int, memory_mb: float, on_gpu: bool
) -> list[list[Trial]]:
    """Stacks of even size that fit the memory, and enough of them to keep every worker busy."""
    stacks, groups = [], grouped(trials, stack_key)
    for group in groups:
        members, size = _trial_size(dataset, group[0].settings)
        most = memory_mb * 2**20 // size
        if not on_gpu:
            most = min(most, MOST_CPU_MEMBERS // members)
        spread = math.ceil(workers / len(groups))
        count = min(len(group), spread * math.ceil(len(group) / max(1, most) / spread))
        stacks += [group[start::count] for start in range(count)]
    return stacks


def _trial_size(dataset: Dataset, settings: Settings) -> tuple[int, int]:
    """Its members, and about how many bytes it needs."""
    members = len(plan_members(dataset.metadata.split, settings.model))
    rows = dataset.metadata.split.train_rows
    network = build_network(dataset.metadata.features, sized(settings.model, dataset), 1)
    floats = WEIGHT_COPIES * sum(map(torch.numel, network.parameters())) + rows
    floats += 3 * plan_length(dataset, settings.model, rows).batch_size * network.row_cost
    if settings.model.optimizer == "newton":
        floats += 8 * network.expansion.width * min(rows, network.expansion.width)
    return members, members * floats * 4
