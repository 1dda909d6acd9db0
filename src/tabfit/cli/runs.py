"""`tabfit compare`, `promote` and `adopt`."""

from argparse import Namespace

import tabfit
from tabfit.errors import TabfitError
from tabfit.settings.compose import Composer
from tabfit.settings.naming import changed_settings
from tabfit.settings.params import read_params, write_params
from tabfit.settings.project import PARAMS, SHIPPED, project_folder
from tabfit.terminal import note, say
from tabfit.tracking import registry, tags
from tabfit.tracking.ranking import comparable_groups, ranking_text
from tabfit.tracking.runs import FINISHED_WITH_MODEL
from tabfit.tracking.store import Store


def compare(arguments: Namespace) -> None:
    groups = comparable_groups(Store(create=False).runs(*FINISHED_WITH_MODEL))
    if not groups:
        raise TabfitError("No run has finished yet.")
    say("\n\n".join(ranking_text(ranked, max(1, arguments.top)) for ranked in groups))


def promote(arguments: Namespace) -> None:
    store = Store(create=False)
    run = registry.chosen_run(store, arguments.run)
    if not arguments.force:
        registry.check_promotion(store, run)
    tabfit.load(run.info.run_id)  # A champion that works is never given up for one that does not.
    uri = registry.promote(store, run)
    say(
        f"{run.info.run_name} (run {run.info.run_id}) is now {uri}.",
        "Use it with --model champion.",
    )
    if warning := run.data.tags.get(tags.WARNING):
        note(f"Warning: {warning}")
    if run.data.tags.get(tags.REFITTED) == "false":
        note(
            f"It has not seen the newest rows. `tabfit adopt {run.info.run_id[:8]}` and "
            "`dvc repro` refit it."
        )


def adopt(arguments: Namespace) -> None:
    store, path = Store(create=False), project_folder() / PARAMS
    run = registry.chosen_run(store, arguments.run)
    settings, composer = registry.load_outcome(store, run).settings, Composer(path.parent)
    changes = changed_settings(settings, composer.without_params())
    if unset := [key for key, value in changes.items() if value is None and key != "experiment"]:
        raise TabfitError(
            f"{PARAMS} cannot set {unset[0]} to null, which there means `inherit`. Set it in conf/."
        )
    # The table stays named even where it equals the default.
    kept = {key: own for key, own in read_params(path).items() if settings.flat().get(key) == own}
    values = dict.fromkeys(read_params(path)) | kept | changes
    write_params(path if path.exists() else SHIPPED / PARAMS, path, values)
    say(f"{PARAMS} now has the settings of {run.info.run_name}; `dvc repro` reproduces it.")
