"""The objective protocol: what a model aims at, from the loss to the metric that ranks it.

Each other file in this package is one kind, and its name is a value of `model.loss`.
"""

from functools import cached_property
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np

from tabfit.errors import TabfitError, suggestion
from tabfit.metrics import METRICS, Metric
from tabfit.records import Kind, kind_names
from tabfit.settings.schema import Settings
from tabfit.user_code import import_object

# A tensor or an array. Losses use only what both have, so predicting needs no second copy of them.
Array = TypeVar("Array", bound=Any)


class Objective(Kind):
    """A loss with its link, as in scikit-learn's `_loss`, fitted to the training targets.

    A network's raw output is the target after the link: `(log?(y) - center) / scale`. A kind's
    own fields are filled from the `model.*` settings of the same name.
    """

    predicts_mean: ClassVar[bool] = False
    """If so, predictions are made to total the training targets."""
    newton_rounds: ClassVar[int] = 40
    """Of reweighting, until a linear model reaches its optimum."""
    constant_name: ClassVar[str]
    """What `fit_intercept_only` is called, such as "the mean"."""

    log_offset: Literal[0, 1] | None = None
    """With a log link, what is added to the target first."""
    center: float = 0
    scale: float = 1
    raw_range: tuple[float, float] = (0, 0)
    """Of the training targets, after the link."""
    is_nonnegative: bool = False
    """Whether predictions and bounds stop at zero."""
    factor: float = 1
    shift: float = 0
    """These two bring the predictions' total to that of the targets."""

    def loss(self, raw: Array, y: Array) -> Array:
        """For each row, with `y` from `encode_target`."""
        raise NotImplementedError

    def gradient(self, raw: Array, y: Array) -> Array:
        """Of `loss` by `raw`. The backward pass starts from it, which spares autograd."""
        raise NotImplementedError

    def fit_intercept_only(self, y: np.ndarray, weight: np.ndarray) -> float:
        """The best constant prediction, in the target's units."""
        raise NotImplementedError

    @property
    def metric(self) -> Metric:
        """What `metric=auto` stands for."""
        raise NotImplementedError

    @property
    def boosting_parameters(self) -> dict[str, Any]:
        """The nearest objective of scikit-learn's HistGradientBoostingRegressor."""
        raise NotImplementedError

    @property
    def caveat(self) -> str:
        """What a reader must know of its predictions, if they are no typical values."""
        return ""

    @property
    def degree(self) -> float:
        """The loss grows with this power of the target's unit."""
        return 1

    @property
    def loss_unit(self) -> float:
        """Takes a loss back to the scale of the target."""
        return self.scale**self.degree

    @property
    def exposure_power(self) -> float:
        """A row's loss is that of its target per exposure, times its exposure to this power."""
        return 0 if self.is_multiplicative else self.degree

    @property
    def variance_power(self) -> float | None:
        """For counts and costs: the target's variance grows with its mean to this power."""
        return None

    @property
    def is_multiplicative(self) -> bool:
        """Whether it has a log link, under which effects multiply."""
        return self.log_offset is not None

    @cached_property
    def raw_floor(self) -> float:
        """The raw output at which predictions stop falling."""
        return float(self.link(np.zeros(1))[0]) if self.is_nonnegative else -np.inf

    def encode_target(self, y: np.ndarray) -> np.ndarray:
        """The target as `loss` takes it."""
        return self.link(y)

    def residuals(self, raw: np.ndarray, y: np.ndarray) -> np.ndarray:
        """On the scale of the raw outputs."""
        return self.link(y) - raw

    def first_newton_step(self, y: Array) -> tuple[Array, Array]:
        """As `newton_step`, before there is a model: plain least squares."""
        return y, y * 0 + 1

    def newton_step(self, raw: Array, y: Array) -> tuple[Array, Array]:
        """Working targets and weights, for iteratively reweighted least squares."""
        size = abs(raw - y).clip(min=1e-5 * (self.raw_range[1] - self.raw_range[0]) or 1e-9)
        error = size * (2 * (raw > y) - 1)
        return y, self.gradient(y + error, y) / error

    @classmethod
    def of(cls, settings: Settings, loss: str | None = None) -> "Objective":
        """The kind that `loss` or else `model.loss` names, not yet fitted."""
        kind, values = cls.named(loss or settings.model.loss), settings.model.model_dump()
        return kind(**{name: values[name] for name in kind.model_fields.keys() - cls.model_fields})

    def check_targets(self, y: np.ndarray, settings: Settings) -> None:
        """Refuse targets that this objective cannot take."""
        if settings.features.log_target and y.min() < 0:
            raise TabfitError("features.log_target needs a target without negative values.")

    def fit(self, y: np.ndarray, weight: np.ndarray, settings: Settings) -> Self:
        """With the link and the bounds of these training targets."""
        fitted, lowest = self, y.min()
        if settings.features.log_target:
            fitted = fitted.replace(log_offset=int(lowest == 0))
        if settings.model.scale_target:
            linked = fitted.link(y)
            center = np.average(linked, weights=weight)
            scale = np.sqrt(np.average((linked - center) ** 2, weights=weight))
            fitted = fitted.replace(center=float(center), scale=float(scale) or 1.0)
        low, high = fitted.link(np.array([lowest, y.max()])).tolist()
        is_nonnegative = bool(lowest >= 0 and settings.model.adjust_predictions)
        return fitted.replace(raw_range=(low, high), is_nonnegative=is_nonnegative)

    def link(self, y: np.ndarray) -> np.ndarray:
        if self.log_offset is not None:
            y = np.log(np.maximum(y + self.log_offset, 1e-300))
        return (y - self.center) / self.scale

    def inverse_link(self, raw: np.ndarray) -> np.ndarray:
        """In the target's units. It keeps quantiles, so it serves the bounds of intervals."""
        return self._unlinked(raw, 1, 0)

    def predict(self, raw: np.ndarray) -> np.ndarray:
        """In the target's units, and corrected to the targets' total."""
        return self._unlinked(raw, self.factor, self.shift)

    def _unlinked(self, raw: np.ndarray, factor: float, shift: float) -> np.ndarray:
        values = raw.astype(np.float64, copy=False) * self.scale + self.center
        if self.log_offset is not None:
            values = np.exp(np.minimum(values, 80)) * factor - self.log_offset
        return np.maximum(values + shift, 0) if self.is_nonnegative else values + shift

    def matched_to_total(self, raw: np.ndarray, y: np.ndarray, weight: np.ndarray) -> Self:
        """So that `predict(raw)` totals `y`, if the mean is what this objective aims at.

        Undoing a logarithm gives about the median, and a network that stops early on a heavy tail
        falls short too.
        """
        matched = self
        for _ in range(8 if self.predicts_mean else 0):  # The floor takes back part of each step.
            found, wanted = (np.average(v, weights=weight) for v in (matched.predict(raw), y))
            if (offset := self.log_offset) is None:
                matched = matched.replace(shift=float(matched.shift + wanted - found))
            else:
                ratio = (wanted + offset) / (found + offset)
                matched = matched.replace(factor=float(matched.factor * ratio))
            if abs(wanted - found) <= 1e-4 * abs(wanted):
                break
        return matched


def ranking_metric(settings: Settings) -> Metric:
    """The one metric of a run's blend, its baselines, and every ranking that it is in."""
    name, of_loss = settings.metric, Objective.of(settings).metric
    # Any loss's metric can rank a model with another loss, as when a sweep varies it.
    of_kinds = [Objective.of(settings, loss).metric for loss in kind_names("objectives")]
    known = {metric.name: metric for metric in of_kinds} | METRICS | {"auto": of_loss}
    if "." in name:
        short = name.rpartition(".")[2]
        return Metric(short, short, import_object(name, "metric"), variant=name)
    if name not in known:
        raise TabfitError(f"There is no metric {name!r}. {suggestion(name, known)}")
    return known[name]
