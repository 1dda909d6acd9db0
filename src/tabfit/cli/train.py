"""`tabfit train`."""

from argparse import Namespace

import yaml

from tabfit.errors import TabfitError
from tabfit.settings.compose import Composer
from tabfit.settings.naming import describe
from tabfit.settings.project import project_folder
from tabfit.terminal import say


def train(arguments: Namespace) -> None:
    if arguments.multirun:
        from tabfit.sweeps.multirun import multirun

        multirun(project_folder(), arguments.settings)
        return
    if any(own.lstrip("+").startswith(("hydra/", "hydra.")) for own in arguments.settings):
        raise TabfitError("Launchers and sweepers are for sweeps: add -m.")
    composer = Composer(project_folder())
    settings = composer.compose(arguments.settings)
    if arguments.cfg:
        say(yaml.safe_dump(settings.model_dump(), allow_unicode=True, sort_keys=False).strip())
        return

    from tabfit.workflow.inputs import Inputs, workspace

    with workspace() as folder:
        inputs = Inputs.build(settings, folder)
        say(*inputs.messages)
        # Only now, so that a mistake in the data is reported at once.
        from tabfit.tracking.store import Store
        from tabfit.workflow import reporting, training

        trained = training.train(Store(), settings, inputs, *describe(settings, composer))
        outcome = trained.outcome
        reporting.add_to_run(outcome, reporting.evaluate(outcome, trained.predictor, inputs))
        say(*reporting.summary(outcome, trained.predictor, inputs))
    say(
        f"Recorded as {outcome.run_name!r}; `tabfit ui` shows its plots and report.",
        f"Predict with it: tabfit predict FILE --model {outcome.run_id}",
    )
