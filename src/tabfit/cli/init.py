"""`tabfit init`: a new project, in a new repository or in the user's."""

import os
import re
import secrets
import shlex
import shutil
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from tabfit.cli import version_control
from tabfit.cli.copies import Copies
from tabfit.errors import TabfitError, counted
from tabfit.features.dataset import featurize
from tabfit.files import replacing
from tabfit.prepared import prepare
from tabfit.reading.folders import open_data
from tabfit.reading.schema import Schema
from tabfit.settings.compose import Composer, assigned
from tabfit.settings.data_files import files_for_test, training_files, with_paths
from tabfit.settings.naming import changed_settings
from tabfit.settings.params import write_params
from tabfit.settings.project import PARAMS, PIPELINE, SHIPPED, dvc_root, keep_private
from tabfit.settings.schema import DataSettings, Settings
from tabfit.settings.tracking import check_uri
from tabfit.settings.user_stages import add_pipeline, dvc_outputs, has_tabfit_stages
from tabfit.settings.yaml_files import load_mapping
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
COMPARED = ("/data/**", "/results/**", "/dvc.*", f"/{PARAMS}")
# What tabfit would take for its own, or write over.
TAKEN = [
    *("conf/config.yaml", "conf/model", "conf/experiment", "work/table", "work/features"),
    *("work/training", "results/settings.json", "results/metrics.json"),
    *(line.strip("/") for line in IGNORED.split() if re.match(r"/results/\w", line)),
]


def init(arguments: Namespace) -> None:
    folder, data = arguments.folder, arguments.data
    root = version_control.git_root(folder) if shutil.which("git") else None
    _check_folder(folder, root)
    composer = Composer(None)
    values = assigned(arguments.settings) | {"data.target": arguments.target}
    if arguments.horizon is not None:
        values = {"model.name": "forecast", "features.horizon": arguments.horizon} | values
    settings = with_paths(composer.resolve(values), data)
    check_uri(settings.tracking.uri)
    copies, paths = _plan_copies(folder, root, settings.data)
    # The table is tried first, so that a mistake leaves no half-made project.
    with TemporaryDirectory() as temporary:
        prepared = prepare(open_data(settings.data), settings, Path(temporary))
        metadata = featurize(prepared, settings, Path(temporary)).metadata
    schema = prepared.table.schema
    changes = changed_settings(settings, composer)
    if "model.name" not in values:  # In params.yaml it would override an experiment's model.
        del changes["model.name"]
    values = changes | {
        **paths,
        "data.target": schema.target,
        "tracking.uri": settings.tracking.uri,
        "tracking.project": settings.tracking.project or _project_name(folder),
    }

    # A folder in the user's repository cannot be made aside, as git would note the wrong name.
    with nullcontext(folder) if root or folder.exists() else replacing(folder) as draft:
        _fill(draft, root, copies, values, schema)
    where = "which reads the table in" if copies.in_place else "with a copy of the table in"
    say(
        f"Made {folder}, {where} {paths['data.path']}: "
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


def _project_name(folder: Path) -> str:
    """Two teams may well both call their folder `model`, so the name ends at random."""
    name = re.sub(r"\W+", "-", folder.resolve().name).strip("-")[:40] or "tabfit"
    return f"{name}-{secrets.token_hex(3)}"


def _pipeline_table(folder: Path, root: Path | None, data: Path) -> str | None:
    """The table's path from the project, if the user's DVC has it. A copy would go stale."""
    repository = dvc_root(folder.resolve())
    if root and repository and repository.is_relative_to(root) and dvc_outputs(repository, data):
        return Path(os.path.relpath(data.parent.resolve() / data.name, folder.resolve())).as_posix()
    return None


def _check_folder(folder: Path, root: Path | None) -> None:
    params = load_mapping(folder / PARAMS)
    shared = root and (folder / PIPELINE).exists() and not has_tabfit_stages(folder)
    names = [*(() if shared else (str(PARAMS), str(PIPELINE))), *TAKEN]
    taken = [name for name in names if (folder / name).exists()]
    taken += [f"{key!r} in {PARAMS}" for key in Settings.model_fields if key in params]
    if taken:
        raise TabfitError(
            f"{folder} already has {taken[0]}. Choose a new folder, which may be within this "
            "one; nothing was changed."
        )
    if not shutil.which("git"):
        raise TabfitError("A project needs git, which is not installed.")


def _plan_copies(
    folder: Path, root: Path | None, data: DataSettings
) -> tuple[Copies, dict[str, str]]:
    """With the values of `data.path` and `data.test_path` in the project."""
    copies, paths = Copies(folder), {}
    for key, path, files in (
        ("data.path", data.path, training_files(data)),
        ("data.test_path", data.test_path, files_for_test(data)),
    ):
        if path:
            in_place = _pipeline_table(folder, root, Path(path))
            paths[key] = copies.keep(in_place, files) if in_place else copies.add(Path(path), files)
    records = (folder / f"{path}.dvc" for path in copies.tracked)
    if root and any(version_control.is_ignored(root, record) for record in records):
        raise TabfitError(
            f"git ignores {folder / 'data'}, where DVC keeps its record of the table. "
            "Allow it first."
        )
    return copies, paths


def _fill(
    folder: Path,
    root: Path | None,
    copies: Copies,
    values: dict[str, object],
    schema: Schema,
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    mode = keep_private(folder, *copies.files)
    copies.write(folder, mode)
    (folder / "conf" / "model").mkdir(parents=True)  # For the user's presets.
    add_pipeline(folder, copies.in_place)
    theirs = (folder / PARAMS).read_bytes() + b"\n" if (folder / PARAMS).exists() else b""
    (folder / PARAMS).write_bytes(theirs + (SHIPPED / PARAMS).read_bytes())
    write_params(folder / PARAMS, folder / PARAMS, values)
    roles = aligned([[c.name, c.label, c.reason] for c in schema.columns[:COMMENTED_COLUMNS]])
    comment = "".join(f"#   {printable(line)}\n" for line in roles.splitlines())
    for name, text in (
        (PARAMS, f"\n# The columns, as first read:\n{comment}"),
        (".gitignore", IGNORED),
        (".gitattributes", "".join(f"\n{p} -text" for p in (COMPARED if root else "*")) + "\n"),
    ):
        with (folder / name).open("a", encoding="utf-8", newline="\n") as file:
            file.write(text)
    version_control.set_up(folder, root, copies.tracked, mode)
