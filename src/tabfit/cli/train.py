"""`tabfit train`."""

import os
from argparse import Namespace
from typing import Any

import yaml
from omegaconf import OmegaConf

from tabfit.errors import TabfitError, suggestion
from tabfit.settings.compose import Composer, assigned
from tabfit.settings.naming import describe
from tabfit.settings.overrides import Overrides, sweep_values
from tabfit.settings.project import project_folder
from tabfit.settings.tracking import check_uri
from tabfit.terminal import say


def train(arguments: Namespace) -> None:
    parts = Overrides.of(arguments.settings, arguments.multirun)
    composer = Composer(project_folder())
    if arguments.no_params:
        if arguments.multirun:
            raise TabfitError("--no-params is for a single run, not for a sweep.")
        composer = composer.without_params()
    if assigned(parts.fixed).get("tracking.uri"):  # So that every part of the command follows.
        uri = composer.compose(parts.fixed).tracking.uri
        check_uri(uri)
        os.environ.setdefault("MLFLOW_TRACKING_URI", str(uri))
    if arguments.cfg:
        say(_shown_settings(composer, parts, arguments.cfg, arguments.package))
    elif arguments.package or arguments.resolve:
        raise TabfitError("--package and --resolve go with --cfg.")
    elif arguments.multirun:
        from tabfit.sweeps.multirun import multirun

        multirun(project_folder(), parts)
    elif parts.for_hydra:
        raise TabfitError("Launchers and sweepers are for sweeps: add -m.")
    else:
        _train_once(composer, parts.fixed)


def _shown_settings(composer: Composer, parts: Overrides, which: str, key: str | None) -> str:
    """As YAML. Of a sweep, those of its first trial."""
    first = [f"{k}={sweep_values(k, text, True)[0]}" for k, text in parts.expressions.items()]
    tree: Any = {}
    if which != "hydra":
        settings = composer.compose([*parts.fixed, *first])
        tree = settings.model_dump() | {"tracking": dict(settings.tracking)}
    if which != "job":
        tree["hydra"] = OmegaConf.to_container(
            composer.conf.compose(parts.for_hydra).hydra, enum_to_str=True
        )
    for name in key.split(".") if key else ():
        if not isinstance(tree, dict) or name not in tree:
            names = tree if isinstance(tree, dict) else []
            raise TabfitError(f"There is no setting {key!r}. {suggestion(name, names)}")
        tree = tree[name]
    varied = [f"# The sweep varies {key}={text}\n" for key, text in parts.expressions.items()]
    text = yaml.safe_dump(tree, allow_unicode=True, sort_keys=False)
    return "".join([*varied, text]).removesuffix("...\n").strip()


def _train_once(composer: Composer, overrides: list[str]) -> None:
    settings = composer.compose(overrides)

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
