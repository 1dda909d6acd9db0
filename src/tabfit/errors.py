"""The error that users see, and the wording that its messages share."""

import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches


class TabfitError(ValueError):
    """Something the user can put right. Commands print it without a traceback."""


class TabfitWarning(UserWarning):
    """Something about the data that bears on how far a result can be trusted."""


def warn(message: str) -> None:
    """At the line of the caller's program, however deep in tabfit it arises."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tabfit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TabfitWarning, stacklevel=level)


def listing(names: Iterable[object], most: int = 8) -> str:
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice or, if none is near, the choices."""
    choices = list(choices)
    if nearest := get_close_matches(wrong, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"There are: {listing(choices, most=15)}."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
