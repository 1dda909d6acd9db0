"""Where a project keeps things, and the files that tabfit ships."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# A wheel carries conf/, dvc.yaml and params.yaml in the package; a checkout, at its root.
SHIPPED = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parents[1]

# Relative to the project folder, as dvc.yaml names them.
PARAMS = Path("params.yaml")
TABLE = Path("work/table")
FEATURES = Path("work/features")
TRAINING = Path("work/training")
RESULTS = Path("results")
SETTINGS = RESULTS / "settings.json"
MODEL = RESULTS / "model"


def project_folder() -> Path:
    """The nearest folder with a params.yaml, from the working folder upwards."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / PARAMS).is_file()), here)


def store_folder() -> Path:
    """Where runs are kept. A queued DVC experiment runs in a copy; DVC_ROOT is the original."""
    return Path(os.environ.get("DVC_ROOT") or project_folder()).resolve()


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
