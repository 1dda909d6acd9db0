"""The files of a new project, under git and DVC."""

import io
import os
import shutil
import subprocess
from contextlib import chdir, redirect_stdout
from pathlib import Path

from tabfit.errors import TabfitError
from tabfit.files import replacing
from tabfit.reading.schema import Schema
from tabfit.settings.params import write_params
from tabfit.settings.project import PARAMS, SHIPPED
from tabfit.terminal import aligned, printable

IGNORED = """
/.tabfit/
/mlartifacts/
/mlflow.db*
/optuna.db*
/results/model/
/results/plots/
/results/curves.csv
/results/report.html
/results/summary.txt
/results/.*
/work/
/dvc_plots/
"""
# DVC compares bytes, so no checkout may change line ends.
ATTRIBUTES = "\n* -text\n"
LISTED_COLUMNS = 60
COMMITTED = [
    *(".dvc", ".dvcignore", ".gitignore", ".gitattributes"),
    *("conf", "dvc.yaml", str(PARAMS), "data/.gitignore"),
]


def check_folder(folder: Path, data: Path) -> None:
    for name in (PARAMS, "dvc.yaml", "conf", "work", "results"):
        if (folder / name).exists():
            raise TabfitError(
                f"{folder} already has {name}. Choose a new folder; nothing was changed."
            )
    copy = folder / "data" / data.name
    if copy.exists() and data.exists() and not copy.samefile(data):
        raise TabfitError(f"{copy} exists already. Choose a new folder; nothing was changed.")
    if not shutil.which("git"):
        raise TabfitError("A project needs git, which is not installed.")

    ignoring = ["git", "check-ignore", "--quiet", f"data/{data.name}.dvc"]
    if (folder / ".git").exists() and subprocess.run(ignoring, cwd=folder).returncode == 0:
        raise TabfitError(
            f"git ignores {folder / 'data'}, where DVC keeps its record of the table. "
            "Allow it first."
        )


def make_project(folder: Path, data: Path, values: dict[str, object], schema: Schema) -> None:
    if folder.exists():
        _fill(folder, data, values, schema)
    else:
        with replacing(folder) as draft:
            _fill(draft, data, values, schema)


def _fill(folder: Path, data: Path, values: dict[str, object], schema: Schema) -> None:
    copy = folder / "data" / data.name
    copy.parent.mkdir(parents=True, exist_ok=True)
    if not copy.exists():
        shutil.copyfile(data, copy)
    shutil.copytree(
        SHIPPED / "conf", folder / "conf", ignore=shutil.ignore_patterns("experiment", "hydra")
    )
    shutil.copyfile(SHIPPED / "dvc.yaml", folder / "dvc.yaml")
    write_params(SHIPPED / PARAMS, folder / PARAMS, values)
    roles = aligned([[own.name, own.label, own.reason] for own in schema.columns[:LISTED_COLUMNS]])
    comment = "".join(f"#   {printable(line)}\n" for line in roles.splitlines())
    for name, text in (
        (PARAMS, f"\n# The columns, as first read:\n{comment}"),
        (".gitignore", IGNORED),
        (".gitattributes", ATTRIBUTES),
    ):
        with (folder / name).open("a", encoding="utf-8", newline="\n") as file:
            file.write(text)
    with chdir(folder), redirect_stdout(io.StringIO()):  # DVC would suggest the commit made below.
        _set_up_version_control(copy.relative_to(folder))


def _set_up_version_control(data: Path) -> None:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    is_new = not Path(".git").exists()
    if is_new:
        _git("init", "--quiet")
    try:
        with Repo() if Path(".dvc").exists() else Repo.init() as repo:
            with repo.config.edit() as config:
                config["core"].setdefault("analytics", False)
            if _git("ls-files", "--", str(data)) == "":
                repo.add(os.fspath(data))
    except DvcException as error:
        raise TabfitError(f"DVC could not set up the project: {error}") from None
    if is_new:  # DVC's experiments need a commit. A repository of the user's gets none from us.
        _git("add", "--", *COMMITTED, f"{data}.dvc")
        has_name = _git("config", "--default=", "user.email")
        author = [] if has_name else ["-c", "user.name=tabfit", "-c", "user.email=tabfit@localhost"]
        _git(*author, "commit", "--quiet", "--message", "Start a tabfit project")


def _git(*arguments: str) -> str:
    result = subprocess.run(
        ["git", "--literal-pathspecs", *arguments], capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        raise TabfitError(f"git failed: {' '.join(result.stderr.split())}")
    return result.stdout.strip()
