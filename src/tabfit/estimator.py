"""tabfit as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from tabfit.errors import TabfitError
from tabfit.features.dataset import featurize
from tabfit.prepared import Prepared, prepare
from tabfit.reading.formats import Frame
from tabfit.reading.text import unused_name
from tabfit.settings.compose import Composer, assigned
from tabfit.settings.schema import Settings, flatten
from tabfit.training.fit import fit


@cache
def _composer() -> Composer:
    return Composer(None)


class Regressor(RegressorMixin, BaseEstimator):
    """Fits on raw DataFrames. Needs no project, writes no files and keeps no test rows back.

    Args:
        model: "mlp", "mlp_best" or "linear".
        overrides: settings, as `["model.lr=0.02"]` or `{"model.lr": 0.02}`.
        random_state: the `seed` setting.
    """

    def __init__(
        self,
        model: str = "mlp",
        overrides: Sequence[str] | Mapping[str, Any] | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.model = model
        self.overrides = overrides
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame = pd.DataFrame(X).reset_index(drop=True)
        self.n_features_in_ = frame.shape[1]
        if all(isinstance(name, str) for name in frame.columns):
            self.feature_names_in_ = np.asarray(frame.columns, dtype=object)
        values = {"model.name": self.model, "seed": self._seed(), **self._overrides()}
        values |= {"data.target": _add_column(frame, y, "target"), "split.test_size": 0}
        if sample_weight is not None:
            values["data.weight"] = _add_column(frame, sample_weight, "weight")

        settings = _composer().resolve(values)
        prepared = prepare(Frame(frame), settings)
        if _was_sampled_at_random(prepared, settings):
            settings.split.by = "random"
            prepared = prepared.without_test_rows(settings.split)
        dataset = featurize(prepared, settings)
        result = fit(dataset, settings)
        self.predictor_, self.curves_ = result.predictor, result.curves
        left_out = prepared.table.schema.with_role("left out")
        self.split_ = prepared.split.description
        self.notes_ = prepared.notes + dataset.metadata.warnings
        self.notes_ += [f"Left out {own.name!r}: {own.reason}." for own in left_out]
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "predictor_")
        return self.predictor_.predict(X)

    def predict_interval(self, X: Any, level: float | None = None) -> np.ndarray:
        """Rows × 2: lower and upper bounds, at `intervals.level` unless `level` is given."""
        check_is_fitted(self, "predictor_")
        return self.predictor_.predict_interval(X, level)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _overrides(self) -> dict[str, Any]:
        if isinstance(self.overrides, Mapping):
            return dict(flatten(self.overrides))
        arguments = [self.overrides] if isinstance(self.overrides, str) else self.overrides
        return assigned(arguments or ())


def _was_sampled_at_random(prepared: Prepared, settings: Settings) -> bool:
    """Dated rows in shuffled order come from a random split, and then the folds should match it."""
    asks_for_order = settings.split.by != "auto" or settings.split.column or settings.features.lags
    if not prepared.split.is_forecast or asks_for_order:
        return False
    steps = np.diff(prepared.unit[prepared.fold >= 0])
    return bool(min((steps < 0).mean(), (steps > 0).mean()) > 0.35)


def _add_column(frame: pd.DataFrame, values: Any, default_name: str) -> str:
    """By position, under its own name if that is free: lags and messages refer to it."""
    if values is None:
        raise TabfitError("Regressor requires y to be passed, but the target y is None.")
    column = pd.DataFrame(values)
    if column.shape != (len(frame), 1):
        raise TabfitError(
            f"X has {len(frame)} rows, but the {default_name} has shape {column.shape}."
        )
    (own,) = column.columns
    name = unused_name(own if isinstance(own, str) else default_name, frame.columns)
    frame.insert(frame.shape[1], name, column.iloc[:, 0].array)
    return name
