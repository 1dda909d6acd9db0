"""Deciding whether a run's model, the challenger, replaces the champion."""

from tabfit.errors import TabfitError


class Declined(TabfitError):
    """The champion stays. The message is the reason."""


class NoBetter(Declined):
    """Nothing is wrong with the challenger or its rows, but it has not beaten the champion."""
