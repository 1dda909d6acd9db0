"""The files that a project's pipeline reads, and that no command's output may replace."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from tabfit.errors import TabfitError
from tabfit.settings.digests import user_sources
from tabfit.settings.project import MODEL, PARAMS, SETTINGS, TABLE

FIXED: tuple[str | Path, ...] = (
    PARAMS,
    SETTINGS,
    MODEL,
    TABLE.parent,
    "conf",
    "dvc.yaml",
    "dvc.lock",
    ".dvc",
    ".git",
)
STORES = ("mlflow.db", "mlartifacts", "optuna.db")


def pipeline_files(project: Path) -> list[Path]:
    """Files, and folders that stand for all that is in them. Some may not exist."""
    if not (project / PARAMS).is_file():
        return []
    named: list[str | Path] = [*FIXED, *STORES, *_dependencies(project)]
    # The table of any experiment counts, and a mistake in one file hides no other's.
    for file in (project / PARAMS, project / SETTINGS, *project.glob("conf/**/*.yaml")):
        data = _read(file).get("data")
        named += [str(data["path"])] if isinstance(data, dict) and data.get("path") else []
    with suppress(TabfitError):
        from tabfit.settings.compose import Composer  # Predicting elsewhere needs no Hydra.

        settings = Composer(project).compose()
        named += [settings.data.path, *user_sources(settings)]
    return [project / Path(name).expanduser() for name in named]


def _dependencies(project: Path) -> Iterator[str]:
    """What the stages of dvc.yaml depend on, the user's own stages too."""
    for file in ("dvc.yaml", "dvc.lock"):  # The lock has the paths with their variables filled in.
        for stage in (_read(project / file).get("stages") or {}).values():
            for entry in stage.get("deps") or ():
                yield str(entry["path"] if isinstance(entry, dict) else entry)


def _read(file: Path) -> dict[str, Any]:
    with suppress(OSError, yaml.YAMLError):
        if isinstance(tree := yaml.safe_load(file.read_bytes()), dict):
            return tree
    return {}
