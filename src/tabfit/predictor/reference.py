"""What a model stores of its errors on held-out rows, to tell later whether it has decayed."""

from typing import Literal

from tabfit.records import FrozenRecord

Case = Literal["all", "known subjects", "new subjects"]


class Moments(FrozenRecord):
    """Of one value a row."""

    mean: float
    variance: float
    between: float = 0
    """The part of the variance that the rows of a cluster share."""


class ErrorProfile(FrozenRecord):
    """The errors of one case by one metric. Each figure stands for several rows."""

    case: Case = "all"
    metric: str
    """Its key, such as `mae` or `pinball@0.9`."""
    part: Literal["test", "validation"]
    error: float
    standard_error: float | None = None
    coverage: float | None = None
    mae: float

    rows: int
    """From here on, of a sample of the held-out rows, unweighted."""
    blocks: list[float] = []
    """The metric on random blocks of rows, sorted."""
    cluster_rows: float = 1
    """How many rows share a subject, a group or a stretch of time."""
    cluster_share: float = 0
    """The chance that two rows do."""
    sizes: Moments
    """Of the absolute errors."""
    residuals: Moments | None = None


class Reference(FrozenRecord):
    profiles: list[ErrorProfile]
    """Those of the metric that ranks the model come first."""
    newest: tuple[str, float] | None = None
    """For a model of the future: its time column, and from when rows are newer than its table."""
