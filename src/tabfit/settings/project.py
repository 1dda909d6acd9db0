"""Where a project keeps things, and the files that tabfit ships."""

import os
from pathlib import Path
from stat import S_IRGRP, S_IROTH, S_IXGRP, S_IXOTH

PACKAGE = Path(__file__).parents[1]
# A wheel carries conf/, dvc.yaml and params.yaml in the package; a checkout, at its root.
SHIPPED = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parents[1]

# Relative to the project folder, as dvc.yaml names them.
PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")
TABLE = Path("work/table")
FEATURES = Path("work/features")
TRAINING = Path("work/training")
RESULTS = Path("results")
SETTINGS = RESULTS / "settings.json"
MODEL = RESULTS / "model"
PREDICTIONS = RESULTS / "predictions.parquet"
EVALUATION = RESULTS / "evaluation.html"
# Stands for `data.path` in the run of a `Regressor`, and in its report.
IN_MEMORY = "a table in Python"
# The report, in results/ and in each run, shows some rows.
ROW_FOLDERS = ("data", "work", "results", "mlartifacts")


def project_folder(start: Path | None = None) -> Path:
    """The nearest folder with a params.yaml, from `start` or the working folder upwards."""
    here = start or Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / PARAMS).is_file()), here)


def dvc_root(folder: Path) -> Path | None:
    return next((f for f in (folder, *folder.parents) if (f / ".dvc").is_dir()), None)


def original_folder(project: Path) -> Path:
    """A DVC experiment may run in a copy of the repository, within the original's `.dvc`."""
    project = project.resolve()
    copy, root = dvc_root(project), Path(os.environ.get("DVC_ROOT") or project).resolve()
    is_copy = copy and copy.is_relative_to(root / ".dvc")
    return root / project.relative_to(copy) if copy and is_copy else project


def store_folder() -> Path:
    """Where runs are kept."""
    return original_folder(project_folder())


def source_folders(project: Path) -> list[Path]:
    """Where the user's conf/ and modules are. DVC's copy lacks those that git does not track."""
    original = original_folder(project)
    return [project] if original == project.resolve() else [project, original]


def scratch_folder() -> Path:
    """For checkpoints, locks and temporary arrays; safe to delete while nothing runs."""
    folder = store_folder() / ".tabfit"
    folder.mkdir(exist_ok=True)
    return folder


def data_file(path: str) -> Path:
    """`data.path` counts from the project's folder, wherever in it a command is run."""
    folder = project_folder()
    return Path(path).expanduser() if folder == Path.cwd() else folder / Path(path).expanduser()


def sqlite_uri(database: Path) -> str:
    return "sqlite:///" + database.as_posix().replace("%", "%25").replace("?", "%3F")


def keep_out_of_git(file: Path) -> None:
    """As DVC does for an output. The dvc.yaml of a project made by 0.1.0 lists fewer of them."""
    rules, rule = file.with_name(".gitignore"), f"/{file.name}".encode()
    known = [
        *_lines(rules),
        *(line.removeprefix(b"/results") for line in _lines(Path(".gitignore"))),
    ]
    if rule not in known:
        rules.write_bytes(b"\n".join([*_lines(rules), rule, b""]))


def _lines(file: Path) -> list[bytes]:
    return file.read_bytes().splitlines() if file.exists() else []


def keep_private(project: Path, *tables: Path) -> int:
    """Make the folders that will hold the table's rows, closed to those who cannot read it.

    DVC and MLflow give the files in them what permissions they please. Returns the folders'.
    """
    files, project = [table.resolve() for table in tables], project.resolve()
    stats = [file.stat() for file in files]
    # These protect it too.
    folders = {folder for file in files for folder in file.parents} - {project, *project.parents}

    def allows(read: int, enter: int) -> bool:
        return all(s.st_mode & read for s in stats) and all(
            f.stat().st_mode & enter for f in folders
        )

    group = allows(S_IRGRP, S_IXGRP) and {s.st_gid for s in stats} == {project.stat().st_gid}
    others = allows(S_IROTH, S_IXOTH)
    mode = 0o777 if others else 0o770 if group else 0o700
    for name in () if others else ROW_FOLDERS:
        (project / name).mkdir(mode, exist_ok=True)
    return mode
