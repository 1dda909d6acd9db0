"""MLflow's entry to a tabfit model. A copy of this file travels in each model's `code` folder."""

import sys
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
    # Last on the path, so that an installed tabfit is used where there is one.
    if (carried := str(Path(path, "code", "tabfit.zip").resolve())) not in sys.path:
        sys.path.append(carried)
    from tabfit.predictor.storage import load_predictor

    return Model(load_predictor(Path(path)))
