"""A run's readable name, and the command that repeats it."""

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tabfit.settings.compose import Composer
from tabfit.settings.schema import Settings

NAME_CHARACTERS = 120
NAMED_KEYS = re.compile(r"seed|(model|features|split)\.(?!name)")


def changed_settings(settings: Settings, composer: Composer) -> dict[str, Any]:
    """What it takes, on top of conf/ and the composer's params, to arrive at these settings."""
    values = settings.flat()
    choices = {key: values[key] for key in ("experiment", "model.name")}
    base = composer.resolve(choices).flat()
    return choices | {key: value for key, value in values.items() if base.get(key) != value}


def describe(settings: Settings, composer: Composer) -> tuple[str, str]:
    """The name and the command."""
    changes = changed_settings(settings, composer.without_params())
    given = (argument(key, own) for key, own in changes.items() if key != "experiment" or own)
    shown = {key: own for key, own in changes.items() if NAMED_KEYS.match(key)}
    subject = settings.experiment or f"{settings.data.target} in {Path(settings.data.path).name}"
    name = f"{settings.model.name} · {subject} {short_form(shown)}".strip()
    return name[:NAME_CHARACTERS], shlex.join(["tabfit", "train", *given])


def short_form(values: Mapping[str, Any]) -> str:
    def pair(key: str, value: Any) -> str:
        name = "model" if key == "model.name" else re.sub(r"^(model|features)\.", "", key)
        return f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={_spelt(value)}"

    return " ".join(pair(key, value) for key, value in values.items())


def argument(key: str, value: Any) -> str:
    return f"{'model' if key == 'model.name' else key}={_spelt(value)}"


def _spelt(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
