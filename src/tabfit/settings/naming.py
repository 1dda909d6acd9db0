"""A run's readable name, and the command that repeats it."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tabfit.settings.compose import Composer
from tabfit.settings.overrides import Removal, escaped, format_argument, spelt
from tabfit.settings.schema import Settings, flatten

NAME_CHARACTERS = 120
# The settings that choose files in conf/.
CHOICES = ("experiment", "model.name")
NAMED_KEYS = re.compile(r"seed|(model|features|split)\.(?!name)")
# A change can move the settings that interpolate it, and those need a further round.
MOST_ROUNDS = 4


def changed_settings(settings: Settings, composer: Composer) -> dict[str, Any]:
    """What it takes, on top of conf/ and the composer's params, to arrive at these settings."""
    # An older run lacks the newer shipped settings. It inherits them, and has not removed them.
    wanted = dict(flatten(settings.model_dump(exclude_unset=True)))
    known = wanted.keys() | dict(flatten(composer.conf.shipped(settings.model.kind))).keys()
    changes = {key: wanted[key] for key in CHOICES}
    for _ in range(MOST_ROUNDS):
        found = composer.resolve(changes).flat()
        further: dict[str, Any] = {key: Removal() for key in found if key not in known}
        for key, value in wanted.items():
            if key not in found or found[key] != value:
                further[key] = escaped(value) if key in changes else value
        if not further:
            break
        changes |= further
    return changes


def describe(settings: Settings, composer: Composer) -> tuple[str, str]:
    """The name and the command."""
    changes = changed_settings(settings, composer.without_params())
    if not settings.experiment:
        del changes["experiment"]
    shown = {key: value for key, value in changes.items() if NAMED_KEYS.match(key)}
    subject = settings.experiment or f"{settings.data.target} in {Path(settings.data.path).name}"
    name = f"{settings.model.name} · {subject} {short_form(shown)}".strip()
    arguments = [format_argument(key, value) for key, value in changes.items()]
    return name[:NAME_CHARACTERS], shlex.join(["tabfit", "train", "--no-params", *arguments])


def short_form(values: Mapping[str, Any]) -> str:
    """Such as `lr=0.01 seed=2`."""

    def pair(key: str, value: Any) -> str:
        name = "model" if key == "model.name" else re.sub(r"^(model|features)\.", "", key)
        name = name.removesuffix("._target_")
        if isinstance(value, Removal):
            return f"~{name}"
        return f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={spelt(value)}"

    return " ".join(pair(key, value) for key, value in values.items())
