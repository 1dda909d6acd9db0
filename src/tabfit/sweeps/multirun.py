"""`tabfit train -m`: hand the sweep to Hydra, then rank the trials and finish the winner."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from mlflow.entities import Run
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from tabfit.errors import TabfitError, counted
from tabfit.models import build_model
from tabfit.objectives import ranking_metric
from tabfit.predictor.storage import load_predictor
from tabfit.settings.compose import assigned
from tabfit.settings.conf import hydra_reason
from tabfit.settings.digests import digest, stage_digests
from tabfit.settings.overrides import Overrides, hydra_argument, sweep_values
from tabfit.settings.schema import Settings
from tabfit.sweeps.sweep import Result, Sweep
from tabfit.terminal import note, say
from tabfit.tracking import tags
from tabfit.tracking.ranking import Ranking, ranking_text, rankings
from tabfit.tracking.registry import downloaded_model, load_outcome
from tabfit.tracking.runs import RunLog
from tabfit.workflow import reporting
from tabfit.workflow.recording import check_uploads, replace_model
from tabfit.workflow.trials import add_costly_baselines, refit

SHOWN_TRIALS, SHOWN_FAILURES = 10, 5
MOST_CHECKED = 20


def multirun(folder: Path, arguments: Overrides) -> None:
    sweep = Sweep(folder, assigned(arguments.fixed), arguments.expressions)
    config = sweep.composer.conf.compose(arguments.for_hydra)
    sweep.is_search = config.hydra.runtime.choices.get("hydra/sweeper") == "optuna"
    if sweep.is_search and not sweep.expressions:
        sweep.expressions = _default_space(sweep)
    parent = _parent_run(sweep, _checked_trials(sweep))
    sweep.run_id = parent.id
    with parent.active(), sweep.resources:
        check_uploads(parent, sweep.base)
        results = _launch(sweep, config)
        sweep.bar.close()
        ranked = rankings(_finished_runs(sweep, results))
        for ranking in ranked:
            say(ranking_text(ranking, SHOWN_TRIALS), "")
            _finish_winner(sweep, ranking.runs[0])
        with sweep.store.writing():
            _log_rankings(parent, ranked)
    say(
        "Next: `tabfit promote` makes the winner the champion; `tabfit adopt` puts its "
        "settings in params.yaml."
    )


def _default_space(sweep: Sweep) -> dict[str, str]:
    """The model's file in conf/search/, less what the user has settled."""
    kind = sweep.base.model.kind
    space = sweep.composer.conf.search_space(kind)
    if not space:
        raise TabfitError(
            f"There is no conf/search/{kind}.yaml. Name what to search, as in "
            '"model.lr=interval(0.001,0.1)".'
        )
    if sweep.base.model.loss not in space.get("model.loss", ""):  # They asked for another aim.
        space.pop("model.loss", None)
    return {key: text for key, text in space.items() if key not in sweep.fixed}


def _checked_trials(sweep: Sweep) -> list[Settings]:
    """Check each key's values, with the others at their first, before any run is made."""
    values = {
        key: sweep_values(key, text, sweep.is_search) for key, text in sweep.expressions.items()
    }
    first = {key: texts[0] for key, texts in values.items()}
    choices = [
        first | {key: text} for key, texts in values.items() for text in texts[1:MOST_CHECKED]
    ]
    trials = [[f"{key}={text}" for key, text in choice.items()] for choice in (first, *choices)]
    named = [sweep.trial(overrides).settings for overrides in trials]
    for settings in named:
        build_model(settings)
    if len({ranking_metric(settings).key for settings in named}) > 1 and sweep.is_search:
        raise TabfitError("A search cannot vary its metric or quantile: it ranks by one figure.")
    return named


def _launch(sweep: Sweep, config: DictConfig) -> list[Result]:
    """Run Hydra's sweeper and launcher on what varies; the sweep itself holds the rest."""
    overrides = [hydra_argument(key, text) for key, text in sweep.expressions.items()]
    with sweep.composer.conf.session():
        no_callbacks: Any = Callback()
        context = HydraContext(GlobalHydra.instance().config_loader(), no_callbacks)
        try:
            sweeper = Plugins.instance().instantiate_sweeper(
                hydra_context=context, task_function=sweep, config=config
            )
            batches = sweeper.sweep(overrides)
        except (HydraException, OmegaConfBaseException) as error:
            raise TabfitError(hydra_reason(error)) from None
        except Exception as error:
            if not type(error).__module__.startswith(("joblib", "submitit")):
                raise
            reason = " ".join(str(error).split())[:400]
            raise TabfitError(f"A worker died; finished trials are kept. {reason}") from None
    return [job.return_value for batch in batches for job in batch]


def _parent_run(sweep: Sweep, named: Sequence[Settings]) -> RunLog:
    """The run that holds the trials. The same sweep, run again, continues under the same one."""
    base, store, is_search = sweep.base, sweep.store, sweep.is_search
    varies_data = sweep.expressions.keys() & {"data.path", "data.test_path", "experiment"}
    data = None if varies_data else sweep.data_digest(base)
    code = sorted({stage_digests(settings)["train"] for settings in (base, *named)})
    key = digest(base.model_dump(), sweep.expressions, is_search, data, code)
    experiment_id = store.experiment_id(base.tracking.experiment)
    with store.lock():
        if earlier := store.newest(f"tags.`{tags.SWEEP}` = '{key}'"):
            run = RunLog.reopen(store, earlier.info.run_id, running=True)
            assert run is not None
            return run
        name = f"{'search' if is_search else 'sweep'} · {', '.join(sweep.expressions)}"
        run = RunLog.start(store, experiment_id, name, {tags.SWEEP: key})
    run.tag(tags.NOTE, " ".join(f"`{key}={text}`" for key, text in sweep.expressions.items()))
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


def _log_rankings(parent: RunLog, ranked: Sequence[Ranking]) -> None:
    """Give the sweep's run its trials, those of earlier sweeps too, and its winner's scores."""
    client, winners = parent.client, [ranking.runs[0] for ranking in ranked]
    for ranking in ranked:
        for place, run in enumerate(ranking.runs):
            if run.data.tags.get(tags.PARENT) != parent.id:
                client.set_tag(run.info.run_id, tags.PARENT, parent.id)
            if not place:
                client.set_tag(run.info.run_id, tags.IS_WINNER, "true")
            elif tags.IS_WINNER in run.data.tags:
                client.delete_tag(run.info.run_id, tags.IS_WINNER)
    table = "\n\n".join(ranking_text(ranking, len(ranking.runs)) for ranking in ranked)
    parent.log_texts({"ranking.txt": table + "\n"})
    parent.tag(tags.WINNER_NAMES, "; ".join(run.info.run_name for run in winners))
    if len(winners) == 1:  # The scores of several have no common scale.
        parent.log(client.get_run(winners[0].info.run_id).data.metrics)
    parent.tag(tags.WINNERS, " ".join(run.info.run_id for run in winners))


def _finish_winner(sweep: Sweep, winner: Run) -> None:
    """Add the report and the refit, which are too costly for every trial."""
    run_id, store = winner.info.run_id, sweep.store
    say(f"Winner: {winner.info.run_name}")
    if tags.REPORTED not in winner.data.tags:
        outcome = load_outcome(store, winner)
        with downloaded_model(store, run_id, as_scored=True) as folder:
            scored = load_predictor(folder)
        inputs, _ = sweep.inputs(outcome.settings)
        add_costly_baselines(outcome, inputs)
        if inputs.prepared.split.needs_refit:
            outcome.refitted = True
            outcome.settings.trainer["devices"] = 1  # Several were for the sweep's stacks.
            final = refit(inputs.prepared, outcome.settings)
            replace_model(store, run_id, final.with_reference(scored.spec.reference))
        reporting.add_to_run(outcome, reporting.evaluate(outcome, scored, inputs))
        say(*reporting.summary(outcome, scored, inputs))
    say(f"Predict with it: tabfit predict FILE --model {run_id}")
