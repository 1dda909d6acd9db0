"""Importing the classes and functions that a user names in settings."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tabfit.errors import TabfitError
from tabfit.settings.project import project_folder, source_folders


@contextmanager
def user_code(failure: str) -> Iterator[None]:
    """Puts the project's folder on the path, and turns any error into one line after `failure`."""
    sys.path[:0] = folders = list(map(str, source_folders(project_folder())))
    try:
        yield
    except TabfitError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:  # Hydra and torch wrap the user's own error.
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0][:300]
        raise TabfitError(f"{failure}: {type(cause).__name__}: {reason}") from error
    finally:
        for folder in folders:
            sys.path.remove(folder)


def import_object(path: str, setting: str) -> Any:
    from pkgutil import resolve_name

    with user_code(f"{setting}: cannot import {path}"):
        return resolve_name(path)
