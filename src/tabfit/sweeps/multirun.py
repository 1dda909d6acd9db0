"""`tabfit train -m`: hand the sweep to Hydra, then rank the trials and finish the winner."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra
from hydra.errors import HydraException
from mlflow.entities import Run

from tabfit.errors import TabfitError, counted
from tabfit.predictor.storage import load_predictor
from tabfit.settings.compose import assigned
from tabfit.settings.digests import digest, source_digests
from tabfit.settings.overrides import (
    hydra_argument,
    hydra_override,
    split_argument,
    sweep_expression,
)
from tabfit.sweeps.sweep import Sweep
from tabfit.sweeps.trial_runs import Result
from tabfit.terminal import note, say
from tabfit.tracking import tags
from tabfit.tracking.ranking import comparable_groups, ranking_text
from tabfit.tracking.registry import downloaded_model, load_outcome
from tabfit.tracking.runs import RunLog
from tabfit.workflow import reporting
from tabfit.workflow.recording import replace_model
from tabfit.workflow.trials import add_costly_baselines, needs_refit, refit

SHOWN_TRIALS, SHOWN_FAILURES = 10, 5


def multirun(folder: Path, arguments: Sequence[str]) -> None:
    for_hydra = [own for own in arguments if own.lstrip("+~").startswith(("hydra.", "hydra/"))]
    is_search = "hydra/sweeper=optuna" in for_hydra
    sweep = _plan(folder, [own for own in arguments if own not in for_hydra], is_search)
    # Only what varies goes through Hydra's sweeper; the sweep itself holds the rest.
    overrides = [
        *for_hydra,
        *(hydra_argument(key, text) for key, text in sweep.expressions.items()),
    ]
    parent = _parent_run(sweep, is_search)
    sweep.run_id = parent.id
    with parent.active(), sweep.resources:
        try:
            batches = Hydra("tabfit", sweep.composer.loader).multirun("config", sweep, overrides)
        except HydraException as error:
            reason = str(error).partition("Config search path")[0]
            raise TabfitError(" ".join(reason.split())) from None
        sweep.bar.close()
        results = [job.return_value for batch in batches for job in batch]
        groups = comparable_groups(_finished_runs(sweep, results))
        for ranked in groups:
            say(ranking_text(ranked, SHOWN_TRIALS), "")
            _finish_winner(sweep, ranked[0])
        parent.tag(tags.WINNERS, " ".join(ranked[0].info.run_id for ranked in groups))
    say(
        "Next: `tabfit promote` makes the winner the champion; `tabfit adopt` puts its "
        "settings in params.yaml."
    )


def _plan(folder: Path, arguments: Sequence[str], is_search: bool) -> Sweep:
    expressions = {
        split_argument(own)[0]: text for own in arguments if (text := sweep_expression(own))
    }
    fixed = assigned(own for own in arguments if split_argument(own)[0] not in expressions)
    sweep = Sweep(folder, fixed, expressions)
    if is_search and not expressions:
        space = sweep.composer.search_space(sweep.base.model.kind)
        sweep.expressions = {key: text for key, text in space.items() if key not in fixed}
    # One trial is tried on paper, so that a mistyped key leaves no run behind.
    sweep.trial(
        [f"{key}={_first_value(key, text, is_search)}" for key, text in sweep.expressions.items()]
    )
    return sweep


def _first_value(key: str, text: str, is_search: bool) -> str:
    override: Any = hydra_override(text)
    if override.is_discrete_sweep() and (first := next(override.sweep_string_iterator(), None)):
        return first
    if not is_search or not override.is_interval_sweep():
        raise TabfitError(f"{key}={text} lists no values. An interval needs hydra/sweeper=optuna.")
    return str(override.value().start)


def _parent_run(sweep: Sweep, is_search: bool) -> RunLog:
    """The same sweep, run again, continues under the same run."""
    base, store = sweep.base, sweep.store
    varies_data = sweep.expressions.keys() & {"data.path", "experiment"}
    data = None if varies_data else sweep.data_digest(base)
    key = digest(base.model_dump(), sweep.expressions, is_search, data, source_digests()["train"])
    experiment_id = store.experiment_id(base.tracking.experiment)
    with store.lock():
        if earlier := store.newest(f"tags.`{tags.SWEEP}` = '{key}'"):
            run = RunLog.reopen(store, earlier.info.run_id, running=True)
            assert run is not None
            return run
        name = f"{'search' if is_search else 'sweep'} · {', '.join(sweep.expressions)}"
        run = RunLog.start(store, experiment_id, name, {tags.SWEEP: key})
    run.tag(tags.NOTE, " ".join(f"`{key}={own}`" for key, own in sweep.expressions.items()))
    return run


def _finished_runs(sweep: Sweep, results: Sequence[Result]) -> list[Run]:
    if skipped := sum(result.was_done for result in results):
        note(f"Skipped {counted(skipped, 'trial')} that had finished before.")
    failed = [result for result in results if result.problem]
    identifiers = dict.fromkeys(result.run_id for result in results if result.run_id)
    runs = list(filter(None, map(sweep.store.run, identifiers)))
    if not runs:
        raise TabfitError(f"No trial finished. {failed[0].problem if failed else ''}".strip())
    note(*(f"Failed: {result.name}: {result.problem}" for result in failed[:SHOWN_FAILURES]))
    if len(failed) > SHOWN_FAILURES:
        note(f"{len(failed) - SHOWN_FAILURES} more failed.")
    return runs


def _finish_winner(sweep: Sweep, winner: Run) -> None:
    """The report and the refit are costly, so only the winner gets them."""
    run_id, store = winner.info.run_id, sweep.store
    say(f"Winner: {winner.info.run_name}")
    if tags.REPORTED not in winner.data.tags:
        outcome = load_outcome(store, winner)
        with downloaded_model(store, run_id, as_scored=True) as folder:
            scored = load_predictor(folder)
        inputs, _ = sweep.inputs(outcome.settings)
        add_costly_baselines(outcome, inputs)
        run = RunLog.reopen(store, run_id)
        if run and needs_refit(inputs.prepared):
            outcome.refitted = True
            outcome.settings.trainer["devices"] = 1  # Several were for the sweep's stacks.
            replace_model(run, refit(inputs.prepared, outcome.settings))
        reporting.add_to_run(outcome, reporting.evaluate(outcome, scored, inputs))
        say(*reporting.summary(outcome, scored, inputs))
    say(f"Predict with it: tabfit predict FILE --model {run_id}")
