"""MLflow's entry to a tabfit model. A copy of this file travels in each model's `code` folder."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any


class Model:
    def __init__(self, predictor: Any) -> None:
        self.predictor = predictor

    def predict(self, rows: Any, params: Any = None) -> Any:
        from mlflow.exceptions import MlflowException

        from tabfit.errors import TabfitError

        try:
            return self.predictor.predict_frame(rows)
        except TabfitError as error:  # MLflow's server passes on only its own errors' messages.
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _load_pyfunc(path: str) -> Model:
    # An installed tabfit is used where there is one. A mere folder of that name has no origin.
    if not getattr(find_spec("tabfit"), "origin", None):
        sys.path.append(str(Path(path, "code", "tabfit.zip").resolve()))
    from tabfit.predictor.storage import load_predictor

    return Model(load_predictor(Path(path)))
