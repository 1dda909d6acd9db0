"""Deciding whether a run's model, the challenger, replaces the champion."""

from tabfit.errors import TabfitError


class Declined(TabfitError):
    """The champion stays. The message is the reason."""
