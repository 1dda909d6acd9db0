"""Which trials share their data, and which share a stack."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tabfit.features.dataset import Dataset
from tabfit.models import build_model
from tabfit.settings.digests import digest
from tabfit.settings.naming import short_form
from tabfit.settings.schema import Settings
from tabfit.training.trainer import has_user_hooks

# On a processor, more members a stack gain nothing, and an interruption loses more.
MOST_CPU_MEMBERS = 32


@dataclass(eq=False)
class Trial:
    """One point of a sweep."""

    settings: Settings
    varied: dict[str, Any]

    @property
    def name(self) -> str:
        return short_form(self.varied) or self.settings.model.name


def data_key(settings: Settings) -> str:
    return digest(settings.model_dump(include={"data", "split", "features"}))


def stack_key(settings: Settings) -> str:
    stackable = () if has_user_hooks(settings.trainer) else build_model(settings).stackable
    return digest({key: value for key, value in settings.flat().items() if key not in stackable})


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
        members, trial_bytes, shared_bytes = build_model(group[0].settings).footprint(dataset)
        most = (memory_mb * 2**20 - shared_bytes) // trial_bytes
        if not on_gpu:
            most = min(most, MOST_CPU_MEMBERS // members)
        spread = math.ceil(workers / len(groups))
        count = min(len(group), spread * math.ceil(len(group) / max(1, most) / spread))
        stacks += [group[start::count] for start in range(count)]
    return stacks
