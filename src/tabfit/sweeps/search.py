"""Optuna's search over Hydra's sweep expressions, asking in batches so that trials stack."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import optuna
from hydra.core.override_parser.types import IntervalSweep, RangeSweep
from hydra.core.utils import JobReturn
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from tabfit.errors import TabfitError
from tabfit.settings.overrides import hydra_argument, hydra_override, parse_assignment
from tabfit.settings.project import sqlite_uri, store_folder
from tabfit.sweeps.sweep import Result, Sweep

# Settings that change which rows are scored, or how: their errors cannot be compared.
TASK_KEYS = (
    "data.path",
    "data.test_path",
    "data.target",
    "data.weight",
    "data.exposure",
    "split.",
    "experiment",
)


def search(
    sweep: Sweep,
    launch: Callable[[list[list[str]], int], Sequence[JobReturn]],
    n_trials: int,
    batch_size: int,
    timeout: float | None,
    seed: int,
) -> list[Sequence[JobReturn]]:
    """Run the study up to `n_trials`. Returns the batches, with the earlier trials as the first."""
    started = time.monotonic()
    space = {key: _distribution(key, text) for key, text in sweep.expressions.items()}
    study = _open_study(sweep, space, batch_size, seed)
    ended = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    earlier = (Result(*trial.user_attrs["result"])._replace(was_done=True) for trial in ended)
    batches: list[Sequence[JobReturn]] = [[result.as_job() for result in earlier]]
    count = len(ended)
    sweep.bar.total = max(1, n_trials - count) + 1e-6
    while count < n_trials and (timeout is None or time.monotonic() - started < timeout):
        asked = [study.ask(space) for _ in range(min(batch_size, n_trials - count))]
        jobs = [
            [hydra_argument(key, str(value)) for key, value in trial.params.items()]
            for trial in asked
        ]
        batches.append(launch(jobs, count))
        for trial, job in zip(asked, batches[-1], strict=True):
            result: Result = job.return_value
            trial.set_user_attr("result", result)
            # A failure counts as the worst score, so that the search keeps away from it.
            is_scored = result.error is not None and math.isfinite(result.error)
            study.tell(trial, result.error if is_scored else math.inf)
        count += len(asked)
    return batches


def _open_study(
    sweep: Sweep, space: dict[str, BaseDistribution], batch_size: int, seed: int
) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with sweep.store.lock():
        study = optuna.create_study(
            storage=sqlite_uri(store_folder() / "optuna.db"),
            study_name=sweep.run_id,
            load_if_exists=True,
        )
    study.sampler = optuna.samplers.TPESampler(
        n_startup_trials=batch_size, seed=seed + len(study.trials)
    )
    if not study.trials:
        study.enqueue_trial(_defaults_within(space, sweep.base.flat()))
    for trial in study.get_trials(states=[TrialState.RUNNING]):  # Left by an interruption.
        study.tell(trial.number, state=TrialState.FAIL)
        study.enqueue_trial(trial.params)
    return study


def _defaults_within(
    space: dict[str, BaseDistribution], defaults: dict[str, Any]
) -> dict[str, Any]:
    """The untuned values that the space holds. They go first, so a search cannot end worse."""
    chosen: dict[str, Any] = {}
    for key, distribution in space.items():
        value = defaults.get(key)
        if isinstance(distribution, CategoricalDistribution):
            for choice in distribution.choices:
                if parse_assignment(f"{key}={choice}")[1] == value:
                    chosen[key] = choice
        elif isinstance(value, int | float) and _holds(distribution, value):
            chosen[key] = value
    return chosen


def _holds(distribution: Any, value: float) -> bool:
    is_on_grid = not distribution.step or (value - distribution.low) % distribution.step == 0
    return distribution.low <= value <= distribution.high and is_on_grid


def _distribution(key: str, text: str) -> BaseDistribution:
    if key.startswith(TASK_KEYS):
        raise TabfitError(f"A search cannot vary {key}: errors on other rows cannot be compared.")
    override = hydra_override(text)
    assert override is not None
    sweep = override.value()
    try:
        if isinstance(sweep, IntervalSweep):
            is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
            kind: Any = IntDistribution if is_whole else FloatDistribution
            return kind(sweep.start, sweep.end, log="log" in sweep.tags)
        if isinstance(sweep, RangeSweep) and isinstance(values := sweep.range(), range):
            return IntDistribution(min(values), max(values), step=abs(values.step))
    except ValueError as error:
        raise TabfitError(f"Cannot search {key}={text}: {error}") from None
    return CategoricalDistribution(list(override.sweep_string_iterator()))
