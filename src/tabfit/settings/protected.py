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


def pipeline_files(project: Path) -> tuple[list[Path], list[Path]]:
    """Files or folders, and apart from them the tables, which may be globs. Some may not exist."""
    if not (project / PARAMS).is_file():
        return [], []
    named: list[str | Path] = [*FIXED, *STORES, *_dependencies(project)]
    trees = [
        _read(project / file)
        for file in (PARAMS, SETTINGS, *project.resolve().glob("conf/**/*.yaml"))
    ]
    with suppress(TabfitError):
        from tabfit.settings.compose import Composer  # Predicting elsewhere needs no Hydra.

        settings = Composer(project).compose()
        named += user_sources(settings)
        trees.append(settings.model_dump())
    # The table of any experiment counts, and a mistake in one file hides no other's.
    sections = [tree["data"] for tree in trees if isinstance(tree.get("data"), dict)]
    tables = [str(data[key]) for data in sections for key in ("path", "test_path") if data.get(key)]
    return [project / Path(n).expanduser() for n in named], [
        project / Path(t).expanduser() for t in tables
    ]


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
