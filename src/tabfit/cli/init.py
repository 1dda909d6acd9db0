"""`tabfit init`: a new project, under git and DVC."""

import io
import os
import shlex
import shutil
import subprocess
from argparse import Namespace
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from tabfit.errors import TabfitError, counted
from tabfit.features.dataset import featurize
from tabfit.files import replacing
from tabfit.prepared import prepare
from tabfit.reading.formats import open_file
from tabfit.reading.schema import Schema
from tabfit.settings.compose import Composer, assigned
from tabfit.settings.naming import changed_settings
from tabfit.settings.params import write_params
from tabfit.settings.project import PARAMS, SHIPPED, keep_private
from tabfit.terminal import aligned, printable, say

LISTED_COLUMNS, COMMENTED_COLUMNS = 10, 60
IGNORED = """
/.tabfit/
/mlartifacts/
/mlflow.db*
/optuna.db*
/results/model/
/results/plots/
/results/curves.csv
/results/evaluation.html
/results/predictions.parquet
/results/report.html
/results/summary.txt
/results/.*
/work/
/dvc_plots/
__pycache__/
"""
# DVC compares bytes, so no checkout may change line ends.
ATTRIBUTES = "\n* -text\n"
COMMITTED = [
    *(".dvc", ".dvcignore", ".gitignore", ".gitattributes"),
    *("dvc.yaml", str(PARAMS), "data/.gitignore"),
]


def init(arguments: Namespace) -> None:
    folder, data = arguments.folder, arguments.data
    _check_folder(folder, data)
    composer = Composer(None)
    values = assigned(arguments.settings) | {
        "data.path": f"data/{data.name}",
        "data.target": arguments.target,
    }
    if arguments.horizon is not None:
        values = {"model.name": "forecast", "features.horizon": arguments.horizon} | values
    settings = composer.resolve(values)
    # The table is tried first, so that a mistake leaves no half-made project.
    with TemporaryDirectory() as temporary:
        prepared = prepare(open_file(data, settings.data), settings, Path(temporary))
        metadata = featurize(prepared, settings, Path(temporary)).metadata
    schema = prepared.table.schema
    values = changed_settings(settings, composer) | {
        "data.path": settings.data.path,
        "data.target": schema.target,
    }

    _make_project(folder, data, values, schema)
    say(
        f"Made {folder}, with a copy of the table in {settings.data.path}: "
        f"{counted(prepared.table.count, 'row')}, "
        f"{counted(len(schema.with_role('feature')), 'column')} to predict {schema.target!r} from.",
        *_left_out(schema),
        *prepared.notes,
        prepared.split.description,
        *metadata.features.describe(),
        *(f"Warning: {warning}" for warning in metadata.warnings),
        f"Next: cd {shlex.quote(str(folder))} && dvc repro   (settings are in {PARAMS})",
    )


def _left_out(schema: Schema) -> list[str]:
    names = [f"{column.name} ({column.reason})" for column in schema.with_role("left out")]
    more = ", ..." if len(names) > LISTED_COLUMNS else ""
    return [f"Left out: {', '.join(names[:LISTED_COLUMNS])}{more}."] if names else []


def _check_folder(folder: Path, data: Path) -> None:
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


def _make_project(folder: Path, data: Path, values: dict[str, object], schema: Schema) -> None:
    if folder.exists():
        _fill(folder, data, values, schema)
    else:
        with replacing(folder) as draft:
            _fill(draft, data, values, schema)


def _fill(folder: Path, data: Path, values: dict[str, object], schema: Schema) -> None:
    copy = folder / "data" / data.name
    folder.mkdir(exist_ok=True)
    mode = keep_private(folder, data)
    copy.parent.mkdir(exist_ok=True)
    if not copy.exists():
        copy.touch(mode & 0o666)
        shutil.copyfile(data, copy)
    (folder / "conf" / "model").mkdir(parents=True)  # For the user's presets.
    shutil.copyfile(SHIPPED / "dvc.yaml", folder / "dvc.yaml")
    write_params(SHIPPED / PARAMS, folder / PARAMS, values)
    roles = aligned([[c.name, c.label, c.reason] for c in schema.columns[:COMMENTED_COLUMNS]])
    comment = "".join(f"#   {printable(line)}\n" for line in roles.splitlines())
    for name, text in (
        (PARAMS, f"\n# The columns, as first read:\n{comment}"),
        (".gitignore", IGNORED),
        (".gitattributes", ATTRIBUTES),
    ):
        with (folder / name).open("a", encoding="utf-8", newline="\n") as file:
            file.write(text)
    with chdir(folder), redirect_stdout(io.StringIO()):  # DVC would suggest the commit made below.
        _set_up_version_control(copy.relative_to(folder), mode)


def _set_up_version_control(data: Path, mode: int) -> None:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    is_new = not Path(".git").exists()
    if is_new:
        _git("init", "--quiet")
    try:
        with Repo() if Path(".dvc").exists() else Repo.init() as repo:
            _restrict(Path(".dvc"), mode)  # Its cache gets a copy of the table.
            with repo.config.edit() as config:
                config["core"].setdefault("analytics", False)
            if _git("ls-files", "--", str(data)) == "":
                repo.add(os.fspath(data))
                _restrict(data, mode)  # DVC may have put a new file in its place.
    except DvcException as error:
        raise TabfitError(f"DVC could not set up the project: {error}") from None
    if is_new:  # DVC's experiments need a commit. A repository of the user's gets none from us.
        _git("add", "--", *COMMITTED, f"{data}.dvc")
        has_name = _git("config", "--default=", "user.email")
        author = [] if has_name else ["-c", "user.name=tabfit", "-c", "user.email=tabfit@localhost"]
        _git(*author, "commit", "--quiet", "--message", "Start a tabfit project")


def _restrict(path: Path, mode: int) -> None:
    path.chmod(path.stat().st_mode & (0o7000 | mode))


def _git(*arguments: str) -> str:
    result = subprocess.run(
        ["git", "--literal-pathspecs", *arguments], capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        raise TabfitError(f"git failed: {' '.join(result.stderr.split())}")
    return result.stdout.strip()
