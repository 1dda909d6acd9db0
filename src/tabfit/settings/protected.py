"""The files that a project's pipeline reads, and that no command's output may replace."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from tabfit.errors import TabfitError
from tabfit.settings.digests import user_sources
from tabfit.settings.project import MODEL, PARAMS, SETTINGS, TABLE
from tabfit.settings.schema import flatten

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
SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def pipeline_files(project: Path, with_modules: bool) -> tuple[list[Path], list[Path]]:
    """Files or folders, and apart from them the tables, which may be globs. Some may not exist."""
    if not (project / PARAMS).is_file():
        return [], []
    named: list[str | Path] = [*FIXED, *STORES, *_dependencies(project)]
    params = _read(project / PARAMS)
    files = (SETTINGS, *project.resolve().glob("conf/**/*.yaml"))
    # The table of any experiment counts, and a mistake in one file hides no other's.
    tables = _tables(params, *(_read(project / file) for file in files))
    is_spelt_out = dict(flatten(params)).get("data.path") and "${" not in "".join(tables)
    if with_modules or not is_spelt_out:
        with suppress(TabfitError):
            from tabfit.settings.compose import Composer  # Hydra takes a third of a second.

            settings = Composer(project).compose()
            named += user_sources(settings)
            tables += _tables(settings.model_dump())
    return [project / Path(n).expanduser() for n in named], [
        project / Path(t).expanduser() for t in tables
    ]


def _tables(*trees: dict[str, Any]) -> list[str]:
    values = (item for tree in trees for item in flatten(tree))
    return [str(v) for key, v in values if v and key.removeprefix("data.") in ("path", "test_path")]


def _dependencies(project: Path) -> Iterator[str]:
    """What the stages of dvc.yaml depend on, the user's own stages too."""
    for file in ("dvc.yaml", "dvc.lock"):  # The lock has the paths with their variables filled in.
        for stage in (_read(project / file).get("stages") or {}).values():
            for entry in stage.get("deps") or ():
                yield str(entry["path"] if isinstance(entry, dict) else entry)


def _read(file: Path) -> dict[str, Any]:
    with suppress(OSError, yaml.YAMLError):
        if isinstance(tree := yaml.load(file.read_bytes(), SAFE_LOADER), dict):
            return tree
    return {}
