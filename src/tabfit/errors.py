"""The error that users see, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class TabfitError(ValueError):
    """Something the user can put right. Commands print it without a traceback."""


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
