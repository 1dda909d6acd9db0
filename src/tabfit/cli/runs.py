"""`tabfit compare` and `adopt`."""

from argparse import Namespace

from tabfit.errors import TabfitError, counted, suggestion
from tabfit.metrics import METRICS
from tabfit.settings.compose import Composer
from tabfit.settings.naming import CHOICES, changed_settings
from tabfit.settings.overrides import Removal
from tabfit.settings.params import read_params, write_params
from tabfit.settings.project import IN_MEMORY, PARAMS, SHIPPED, project_folder
from tabfit.settings.schema import key_path
from tabfit.terminal import note, say
from tabfit.tracking import registry
from tabfit.tracking.ranking import metric_key, ranking_text, rankings
from tabfit.tracking.runs import FINISHED_WITH_MODEL
from tabfit.tracking.store import Store
from tabfit.workflow.pipeline_run import has_training, record_training


def project_store() -> Store:
    """With the run of the pipeline's model in it, even in a fresh clone or on a new server."""
    if not has_training(project := project_folder()):
        return Store(create=False)
    record_training(store := Store(), project)
    return store


def compare(arguments: Namespace) -> None:
    runs, metric = list(project_store().runs(*FINISHED_WITH_MODEL)), arguments.metric
    if not runs:
        raise TabfitError("No run has finished yet.")
    ranked = rankings(runs, None if metric == "auto" else metric)
    if not ranked:
        keys = sorted({*METRICS, *map(metric_key, runs)})
        logged = [key for key in keys if rankings(runs, key)]
        raise TabfitError(f"No run has the metric {metric!r}. {suggestion(metric, logged)}")
    say("\n\n".join(ranking_text(ranking, max(1, arguments.top)) for ranking in ranked))
    if lacking := len(runs) - sum(len(ranking.runs) for ranking in ranked):
        note(f"Left out {counted(lacking, 'run')} without {metric}.")


def adopt(arguments: Namespace) -> None:
    store, path = project_store(), project_folder() / PARAMS
    run = registry.find_run(store, arguments.run or "latest")
    settings, composer = registry.load_outcome(store, run).settings, Composer(path.parent)
    if settings.data.path == IN_MEMORY:
        raise TabfitError(
            f"{run.info.run_name} was fitted on {IN_MEMORY}, which the pipeline cannot read. "
            f"Copy its overrides into {PARAMS}."
        )
    changes, params = changed_settings(settings, composer.without_params()), read_params(path)
    # The table stays named even where it equals the default.
    kept = {key: value for key, value in params.items() if settings.flat().get(key, ...) == value}
    cleared = dict.fromkeys(".".join(key_path(key)[:2]) for key in params)
    values = {k: v for k, v in (cleared | kept | changes).items() if not k.startswith("tracking.")}
    inherited = composer.without_params().resolve({key: changes[key] for key in CHOICES}).flat()
    for key, value in changes.items():
        if isinstance(value, Removal) or (value is None and inherited.get(key) is not None):
            raise TabfitError(
                f"{PARAMS} cannot unset {key}, as null there means `inherit`. Do that in conf/."
            )
    write_params(path if path.exists() else SHIPPED / PARAMS, path, values)
    say(f"{PARAMS} now has the settings of {run.info.run_name}; `dvc repro` reproduces it.")
