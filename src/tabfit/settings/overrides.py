"""`key=value` arguments: Hydra's grammar, widened to names and paths as people type them."""

import re
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from ruamel.yaml import YAML, YAMLError

from tabfit.errors import TabfitError

# Their values are text even when they look like numbers, lists or calls: `007`, `[m]`, `CO(GT)`.
TEXT_KEYS = ("data.path", "data.target", "data.weight", "data.sheet", "split.column")
MARK_KEYS = ("data.decimal", "data.separator")


@dataclass(frozen=True)
class Assignment:
    key: str
    value: Any


def split_argument(argument: str) -> tuple[str, str]:
    key, equals, text = argument.partition("=")
    if not equals:
        raise TabfitError(f"{argument!r} is not a setting. Write key=value, like model.lr=0.01.")
    return key.lstrip("+"), text


def parse_assignment(argument: str) -> Assignment:
    key, text = split_argument(argument)
    if key in TEXT_KEYS + MARK_KEYS and text != "null" and not text.startswith(("'", '"')):
        return Assignment(key, text.replace("\\t", "\t") if key in MARK_KEYS else text)
    override = hydra_override(text)
    if override is None:
        return Assignment(key, _yaml_value(key, text))
    if override.is_sweep_override():
        raise TabfitError(
            f"{argument} gives several values. Add -m to sweep over them, or write a list "
            f"as {key}=[{text}]."
        )
    return Assignment(key, override.value())


def sweep_expression(argument: str) -> str | None:
    """The argument's value as Hydra spells it, if it stands for several values."""
    key, text = split_argument(argument)
    if key in MARK_KEYS:
        return None
    if override := hydra_override(text):
        return text if override.is_sweep_override() else None
    if key in TEXT_KEYS and "," in text:
        return ",".join(quoted(part) for part in text.split(","))
    return None


def hydra_override(text: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return None


def hydra_argument(key: str, text: str) -> str:
    """For Hydra's own composing, which must take any key: tabfit has checked it."""
    return f"{key}={text}" if key in ("model", "experiment") else f"++{key}={text}"


def quoted(text: str) -> str:
    return "'" + text.replace("'", "\\'") + "'"


def _yaml_value(key: str, text: str) -> Any:
    if not re.match(r"[\[{]", text):
        return text
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError:
        raise TabfitError(
            f"Cannot read {key}={text}. Put each name in quotes: \"{key}=['a [b]', 'c']\"."
        ) from None
