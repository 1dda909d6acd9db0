"""tabfit's stages in a dvc.yaml that also has the user's."""

import io
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from tabfit.errors import TabfitError
from tabfit.files import replacing
from tabfit.settings.project import PIPELINE, SHIPPED, dvc_root
from tabfit.settings.yaml_files import editor, load_mapping
from tabfit.terminal import note

COMMAND = "tabfit stage "


def user_stages(project: Path) -> dict[str, Any]:
    stages = load_mapping(project / PIPELINE).get("stages") or {}
    return {name: stage for name, stage in stages.items() if not _step(stage)}


def has_tabfit_stages(project: Path) -> bool:
    return any(map(_step, (load_mapping(project / PIPELINE).get("stages") or {}).values()))


def _step(stage: Any) -> str | None:
    """Which of tabfit's stages this is, if any, whatever it is named."""
    command = str(stage.get("cmd")) if isinstance(stage, dict) else ""
    return command.partition(COMMAND)[2] or None


def add_pipeline(project: Path, tables: list[str]) -> None:
    """Write tabfit's stages. Beside the user's, they are named `tabfit-train` and so on.

    `tables` are where the data is, if not in `data/`.
    """
    path, yaml = project / PIPELINE, editor()
    tree = shipped = load_mapping(SHIPPED / PIPELINE, yaml)
    if tables:
        shipped["stages"]["config"]["deps"] = list(map(_literal, tables))
    if theirs := load_mapping(path, yaml):
        tree = theirs
        tree["stages"] = tree.get("stages") or {}
        tree["stages"].update({f"tabfit-{k}": stage for k, stage in shipped["stages"].items()})
        tree["plots"] = [*(tree.get("plots") or []), *shipped["plots"]]
    with replacing(path) as draft:
        yaml.dump(tree, draft)


def _literal(name: str) -> str:
    return name.replace("${", "\\${")


@contextmanager
def quiet_dvc(failure: str) -> Iterator[None]:
    """For calls to DVC's API, which gives advice meant for its own commands."""
    from dvc.exceptions import DvcException  # Importing it sets its logger's level.

    logger = logging.getLogger("dvc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with redirect_stdout(io.StringIO()):
            yield
    except DvcException as error:
        raise TabfitError(f"{failure}: {error}") from None
    finally:
        logger.setLevel(level)


def dvc_outputs(project: Path, pattern: Path) -> dict[Path, str | None]:
    """What DVC tracks of this file, folder or glob, each with the stage that writes it, if any."""
    from dvc.repo import Repo

    pattern = Path(os.path.abspath(pattern))  # noqa: PTH100 (an output may be a link to the cache)
    found: dict[Path, str | None] = {}
    with quiet_dvc("DVC cannot read the pipeline"), Repo(os.fspath(project)) as repo:
        for out in repo.index.outs:
            path = Path(out.fs_path)
            overlaps = path in (pattern, *pattern.parents) or pattern in path.parents
            if overlaps or path.match(str(pattern)):
                found[path] = None if out.stage.is_data_source else out.stage.addressing
    return found


def follow_user_stages(project: Path, tables: list[Path]) -> None:
    """Have `config` depend on each table that a stage of the user's writes.

    DVC has already settled the order of the run under way, so a stage that is new to `config`
    is brought up to date from here, this once.
    """
    root, yaml = dvc_root(project), editor()
    if not root or not (root != project or user_stages(project) or [*project.glob("*/dvc.yaml")]):
        return
    tree = load_mapping(project / PIPELINE, yaml)
    config: Any = next((s for s in tree.get("stages", {}).values() if _step(s) == "config"), {})
    known = [Path(os.path.normpath(project / name)) for name in config.get("deps", ())]
    outputs = {
        Path(os.path.relpath(path, project)).as_posix(): stage
        for table in tables
        for path, stage in dvc_outputs(project, table).items()
        if stage and not any(map(path.is_relative_to, known))
    }
    if not outputs or not config:
        return
    config.setdefault("deps", []).extend(map(_literal, outputs))
    with replacing(project / PIPELINE) as draft:
        yaml.dump(tree, draft)
    note(*(f"{PIPELINE} now has tabfit's stages follow {stage}." for stage in outputs.values()))
    command = [sys.executable, "-m", "dvc", "repro", *dict.fromkeys(outputs.values())]
    if subprocess.run(command).returncode:
        raise TabfitError("The stage that writes the table failed.")
