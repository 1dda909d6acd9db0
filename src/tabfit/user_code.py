"""Importing and building the classes and functions that a user names in settings."""

import sys
from collections.abc import Iterator, Mapping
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


def build_object(config: Mapping[str, Any], setting: str, **arguments: Any) -> Any:
    """Hydra's `instantiate`, for a mapping with a `_target_`."""
    from hydra.utils import instantiate

    if not isinstance(config, Mapping) or not isinstance(config.get("_target_"), str):
        raise TabfitError(f"{setting} needs a _target_, such as my_file.MyClass.")
    target = import_object(config["_target_"], setting)
    with user_code(f"{setting}: cannot build {config['_target_']}"):
        return instantiate({**config, "_target_": target}, _convert_="all", **arguments)
