"""tabfit as a scikit-learn estimator."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from tabfit.errors import TabfitError, warn
from tabfit.features.dataset import featurize
from tabfit.files import replacing
from tabfit.predictor.storage import SPEC
from tabfit.prepared import Prepared, prepare
from tabfit.reading.frames import Frame, as_frame
from tabfit.reading.text import unused_name
from tabfit.settings.compose import Composer, assigned
from tabfit.settings.project import IN_MEMORY
from tabfit.settings.schema import Settings, flatten
from tabfit.tracking import quiet_mlflow
from tabfit.workflow.notebook import Page, Training


@cache
def _composer() -> Composer:
    return Composer(None)


class Regressor(RegressorMixin, BaseEstimator):
    """Fits on raw DataFrames. Needs no project, writes no files and keeps no test rows back.

    Args:
        model: a shipped preset: "mlp", "mlp_best", "linear", "forecast" or "custom".
        overrides: settings, as `["model.lr=0.02"]` or `{"model.lr": 0.02}`.
        random_state: the `seed` setting.

    Attributes:
        predictor_: the trained model, as `tabfit.load` gives it.
        metrics_: as in results/metrics.json, such as `val_rmse`; computed at the first use.
        split_: how the rows were validated, in words.
        notes_: what was left out, and any warning.
        curves_: the losses at each check.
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
        frame = as_frame(X.to_frame() if isinstance(X, pd.Series) else _checked(X, fewest_rows=2))
        self.n_features_in_ = frame.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in frame.columns):
            self.feature_names_in_ = np.asarray(frame.columns, dtype=object)
        values = {"model.name": self.model, "seed": self._seed(), **self._overrides()}
        values |= {"data.target": _add_column(frame, y, "target"), "split.test_size": 0}
        values["data.path"] = IN_MEMORY
        if sample_weight is not None:
            values["data.weight"] = _add_column(frame, sample_weight, "weight")

        settings = _composer().resolve(values)
        prepared = prepare(Frame(frame), settings)
        if _was_sampled_at_random(prepared, settings):
            settings.split.by = "random"
            prepared = prepared.without_test_rows(settings)
        dataset = featurize(prepared, settings)
        for warning in dataset.metadata.warnings:
            warn(warning)
        arguments = f"{self.model!r}, {self._overrides()!r}, random_state={settings.seed}"
        fitted_on = "X, y" if sample_weight is None else "X, y, sample_weight"
        command = f"tabfit.Regressor({arguments}).fit({fitted_on})"
        self._training = Training(prepared, dataset, settings, command)
        self.predictor_, self.curves_ = self._training.fit.predictor, self._training.fit.curves
        self.split_ = prepared.split.description
        left_out = prepared.table.schema.with_role("left out")
        self.notes_ = prepared.notes + dataset.features.describe() + dataset.metadata.warnings
        self.notes_ += [f"Left out {column.name!r}: {column.reason}." for column in left_out]
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "predictor_")
        return self.predictor_.predict(_checked(X))

    def predict_interval(self, X: Any, level: float | None = None) -> np.ndarray:
        """Rows × 2: lower and upper bounds, at `intervals.level` unless `level` is given."""
        check_is_fitted(self, "predictor_")
        return self.predictor_.predict_interval(_checked(X), level)

    @property
    def metrics_(self) -> dict[str, float]:
        check_is_fitted(self, "predictor_")
        return self._training.trained.outcome.repeatable_metrics

    def report(self) -> Page:
        """The page that a pipeline run gives, on the validation rows. A notebook displays it."""
        check_is_fitted(self, "predictor_")
        return self._training.report()

    def log_to_mlflow(self, run_name: str | None = None) -> str:
        """Record the model, metrics and report as `tabfit train` does. Returns the run's id."""
        check_is_fitted(self, "predictor_")
        return self._training.record(run_name)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the folder that `tabfit.load`, `--model` and MLflow take."""
        check_is_fitted(self, "predictor_")
        path = Path(folder).resolve()
        if path.is_file() or (path.is_dir() and any(path.iterdir()) and not (path / SPEC).exists()):
            raise TabfitError(f"{folder} exists and holds no tabfit model. Choose another folder.")
        with quiet_mlflow(), replacing(path) as draft:
            from tabfit.tracking.model_folder import write_model

            write_model(self._training.trained.predictor, draft)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.input_tags.sparse = True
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


def _checked(X: Any, fewest_rows: int = 0) -> Any:
    """An array, which has no names to go by, must be what scikit-learn takes."""
    if not isinstance(X, np.ndarray) or X.dtype.names:
        return X
    try:
        return check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=fewest_rows)
    except ValueError as error:
        raise TabfitError(str(error)) from None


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
    if isinstance(values, np.ndarray) and values.shape[1:] == (1,):
        values = column_or_1d(values, warn=True)
    is_named = isinstance(values, pd.Series | pd.DataFrame)
    column = pd.DataFrame(values if is_named else np.asarray(values))
    if column.shape != (len(frame), 1):
        raise TabfitError(
            f"X has {len(frame)} rows, but the {default_name} has shape {column.shape}."
        )
    given = getattr(values, "name", column.columns[0])
    name = unused_name(given if given and isinstance(given, str) else default_name, frame.columns)
    # pandas warns of a loop of inserts, whenever a frame has over 100 blocks.
    with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
        frame.insert(frame.shape[1], name, column.iloc[:, 0].array)
    return name
