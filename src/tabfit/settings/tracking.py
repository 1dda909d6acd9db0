"""The project's `tracking` settings, which every command that opens the store needs."""

from pathlib import Path

from tabfit.errors import TabfitError
from tabfit.settings.params import read_params
from tabfit.settings.project import PARAMS, source_folders
from tabfit.settings.schema import TrackingSettings, validated
from tabfit.terminal import PASSWORD


def check_uri(uri: str | None) -> None:
    if PASSWORD.search(uri or ""):
        raise TabfitError(
            "tracking.uri holds a password, which git would keep. Set MLFLOW_TRACKING_USERNAME "
            "and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_URI."
        )


def project_tracking(project: Path) -> TrackingSettings:
    """Hydra is slow to start, so it runs only where params.yaml may not have the last word."""
    params = read_params(project / PARAMS)
    values = {key: value for key, value in params.items() if key.startswith("tracking.")}
    has_conf = any((root / "conf/config.yaml").exists() for root in source_folders(project))
    if has_conf or "experiment" in params or "${" in str(values):
        from tabfit.settings.compose import Composer

        return Composer(project).compose().tracking
    tree = {key.removeprefix("tracking."): value for key, value in values.items()}
    return validated(TrackingSettings, tree, "tracking.")
