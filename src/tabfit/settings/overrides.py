"""`key=value` arguments: Hydra's grammar, widened to names and paths as people type them."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple, Self

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from ruamel.yaml import YAML, YAMLError

from tabfit.errors import TabfitError

# Their values are text even when they look like numbers, lists or calls: `007`, `[m]`, `CO(GT)`.
TEXT_KEYS = (
    "data.path",
    "data.test_path",
    "data.target",
    "data.weight",
    "data.exposure",
    "data.sheet",
    "split.column",
)
MARK_KEYS = ("data.decimal", "data.separator")


@dataclass(frozen=True)
class Removal:
    """The value that `~key` or `~key=expected` gives its key."""

    expected: Any = None


def split_argument(argument: str) -> tuple[str, str]:
    key, equals, text = argument.partition("=")
    if not equals and not key.startswith("~"):
        raise TabfitError(f"{argument!r} is not a setting. Write key=value, like model.lr=0.01.")
    return key.lstrip("+~"), text


def parse_assignment(argument: str) -> tuple[str, Any]:
    key, text = split_argument(argument)
    if argument.startswith("~"):
        return key, Removal(_parse_value(key, text) if text else None)
    return key, _parse_value(key, text)


def _parse_value(key: str, text: str) -> Any:
    if key in TEXT_KEYS + MARK_KEYS and text != "null" and not text.startswith(("'", '"')):
        return text.replace("\\t", "\t") if key in MARK_KEYS else text
    if is_collection := text.startswith(("[", "{")):
        with suppress(ValueError):  # As `spelt` writes it.
            return json.loads(text)
    if override := hydra_override(text):
        if override.is_sweep_override():
            raise TabfitError(
                f"{key}={text} gives several values. Add -m to sweep over them, or write a list "
                f"as {key}=[{text}]."
            )
        return override.value()
    try:
        return YAML(typ="safe", pure=True).load(text) if is_collection else text
    except YAMLError:
        raise TabfitError(
            f"Cannot read {key}={text}. Put each name in quotes: \"{key}=['a [b]', 'c']\"."
        ) from None


def format_argument(key: str, value: Any) -> str:
    """The argument that `parse_assignment` reads as this key and value."""
    if isinstance(value, Removal):
        return f"~{key}"
    text = spelt(value)
    if isinstance(value, str) and not _reads_as_itself(key, value):
        text = quoted(value)
    return f"{'model' if key == 'model.name' else key}={text}"


def _reads_as_itself(key: str, text: str) -> bool:
    with suppress(TabfitError):
        return _parse_value(key, text) == text
    return False


def spelt(value: Any) -> str:
    """Text as it is, and anything else as JSON, except that a number stays one as a key."""
    return value if isinstance(value, str) else _flow(value)


def _flow(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_flow, value))}]"
    if isinstance(value, dict):
        colons = {key: ":" if isinstance(key, str) else ": " for key in value}
        return f"{{{','.join(_flow(key) + colons[key] + _flow(value[key]) for key in value)}}}"
    return json.dumps(value, ensure_ascii=False)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def escaped(value: Any) -> Any:
    """The value with `\\${` for `${`, which keeps it from being interpolated."""
    if isinstance(value, list):
        return list(map(escaped, value))
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


class Overrides(NamedTuple):
    """The arguments of `train`, by what they do."""

    for_hydra: list[str]
    """Such as `hydra/sweeper=optuna`."""
    fixed: list[str]
    expressions: dict[str, str]
    """By key, those that stand for several values."""

    @classmethod
    def of(cls, arguments: Iterable[str], is_multirun: bool) -> Self:
        parts = cls([], [], {})
        for argument in arguments:
            key, _ = split_argument(argument)
            if key.startswith(("hydra.", "hydra/")):
                parts.for_hydra.append(argument)
            elif is_multirun and (expression := sweep_expression(argument)):
                parts.expressions[key] = expression
            else:
                parts.fixed.append(argument)
        return parts


def sweep_values(key: str, expression: str, is_search: bool = False) -> list[str]:
    """The values that an expression lists, as Hydra spells them; of an interval, its start."""
    override: Any = hydra_override(expression)
    if is_search and override.is_interval_sweep():
        return [str(override.value().start)]
    with suppress(HydraException):
        if values := list(override.sweep_string_iterator()):
            return values
    raise TabfitError(
        f"{key}={expression} lists no values. An interval needs hydra/sweeper=optuna."
    )


def sweep_expression(argument: str) -> str | None:
    """The argument's value as Hydra spells it, if it stands for several values."""
    key, text = split_argument(argument)
    if key in MARK_KEYS or argument.startswith("~"):
        return None
    if override := hydra_override(text):
        return text if override.is_sweep_override() else None
    if key in TEXT_KEYS and "," in text:
        return ",".join(quoted(part) for part in text.split(","))
    return None


@lru_cache(1024)  # A sweep's trials share their few values.
def hydra_override(text: str) -> Override | None:
    try:
        return _parser().parse_override(f"key={text}")
    except HydraException:
        return None


@cache
def _parser() -> OverridesParser:
    return OverridesParser.create()


def hydra_argument(key: str, text: str) -> str:
    """For Hydra's own composing, which must take any key: tabfit has checked it."""
    return f"{key}={text}" if key in ("model", "experiment") else f"++{key}={text}"
