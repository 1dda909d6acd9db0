"""Finding a model: by folder, run id, `models:/` URI, `latest` or `champion`."""

import re
from os import PathLike
from pathlib import Path

from tabfit.errors import TabfitError
from tabfit.files import finished
from tabfit.predictor.predictor import Predictor
from tabfit.predictor.storage import load_predictor
from tabfit.settings.project import MODEL, project_folder
from tabfit.tracking import quiet_mlflow


def load(reference: str | PathLike[str] | None = None) -> Predictor:
    """A saved model, with `predict` and `predict_interval`. By default, results/model."""
    folder = finished(project_folder() / MODEL if reference is None else Path(reference))
    is_name = isinstance(reference, str) and re.fullmatch(
        r"latest|champion|previous|[0-9a-f]{6,32}|models:/.+|runs:/.+", reference
    )
    if folder.is_dir() and not (is_name and not (folder / "MLmodel").exists()):
        return load_predictor(folder)
    if not is_name:
        hint = "Run `dvc repro` or `dvc pull`, or" if reference is None else "You can"
        raise TabfitError(
            f"There is no model at {reference or MODEL}. {hint} name a model folder, a run id, "
            "a models:/ URI, latest or champion."
        )
    with quiet_mlflow():
        # Only now, as MLflow takes a second to import.
        from tabfit.tracking.registry import downloaded_model
        from tabfit.tracking.store import Store

        with downloaded_model(Store(create=False), str(reference)) as downloaded:
            return load_predictor(downloaded)
