"""MLflow: the store, runs, the model format and the registry."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from tabfit.errors import TabfitError
from tabfit.terminal import store_password, without_passwords

# A user's own values stand.
DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


@contextmanager
def mlflow_environment(**further: str) -> Iterator[None]:
    """tabfit's settings for MLflow, which takes them only from the environment, for one block."""
    lacking = {name: text for name, text in (DEFAULTS | further).items() if name not in os.environ}
    before = dict(os.environ)
    os.environ.update(lacking | _credentials_apart(before.get("MLFLOW_TRACKING_URI", "")))
    try:
        yield
    finally:  # Some of the packages that MLflow imports set variables too.
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())


def _credentials_apart(uri: str) -> dict[str, str]:
    """MLflow copies a server's URI into its errors, so the password is taken out of it."""
    if not (match := re.fullmatch(r"(https?://)([^:/]*):(.*)@([^@]*)", uri)):
        return {}
    scheme, user, password, place = match.groups()
    return {
        "MLFLOW_TRACKING_URI": scheme + place,
        "MLFLOW_TRACKING_USERNAME": unquote(user),
        "MLFLOW_TRACKING_PASSWORD": unquote(password),
    }


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """For a call from the user's program: MLflow is quiet within the block, and as it was after."""
    with mlflow_environment():
        import mlflow  # Importing it sets its logger's level.

        logger = logging.getLogger(mlflow.__name__)
        level = logger.level
        logger.setLevel(os.environ.get("MLFLOW_LOGGING_LEVEL", "CRITICAL").upper())
        try:
            yield
        finally:
            logger.setLevel(level)


@contextmanager
def store_errors() -> Iterator[None]:
    """Turn any failure into one line: each of MLflow's backends raises errors of its own."""
    try:
        yield
    except TabfitError:
        raise
    except Exception as error:
        raise TabfitError(store_failure(error)) from None  # The cause may hold a password.


def store_failure(error: BaseException) -> str:
    """In the backend's words, such as "disk is full", rather than its wrappers'."""
    while isinstance(error.__cause__, Exception) and "sql" in type(error.__cause__).__module__:
        error = error.__cause__
    if isinstance(error, ModuleNotFoundError):
        return f"The run store needs the package {error.name}, which is not installed."
    reason = without_passwords(str(error)).strip().partition("\n")[0]
    # A parser that trips over a mark in the password quotes the pieces as a host or a port.
    for piece in re.findall(r"[^/:@#?\s]{3,}", store_password()):
        reason = reason.replace(piece, "***")
    return f"The run store failed: {reason[:400].rstrip('. ') or type(error).__name__}."
