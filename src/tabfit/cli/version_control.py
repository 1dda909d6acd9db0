"""Putting a new project under git and DVC, or into the repository that is already there."""

import os
import subprocess
from contextlib import chdir
from pathlib import Path

from tabfit.errors import TabfitError
from tabfit.settings.project import PARAMS, PIPELINE, dvc_root
from tabfit.settings.user_stages import quiet_dvc

COMMITTED = [
    *(".dvc", ".dvcignore", ".gitignore", ".gitattributes"),
    *(str(PIPELINE), str(PARAMS), "data/.gitignore"),
]


def git_root(folder: Path) -> Path | None:
    """That of the repository which the folder is in or will be in, unless that ignores it."""
    folder = folder.resolve()
    root = next((f for f in (folder, *folder.parents) if (f / ".git").exists()), None)
    return root if root and not is_ignored(root, folder / PARAMS) else None


def is_ignored(root: Path, path: Path) -> bool:
    command = ["git", "check-ignore", "--quiet", "--", str(path.resolve().relative_to(root))]
    return subprocess.run(command, cwd=root, capture_output=True).returncode == 0


def set_up(folder: Path, root: Path | None, tables: list[Path], mode: int) -> None:
    """`root` is that of the user's repository. DVC is to track `tables`, within the folder."""
    from dvc.repo import Repo

    folder = folder.resolve()
    with chdir(folder), quiet_dvc("DVC could not set up the project"):
        if not root:
            _git("init", "--quiet")
        has_dvc = (found := dvc_root(folder)) and found.is_relative_to(root or folder)
        with Repo() if has_dvc else Repo.init(subdir=root not in (None, folder)) as repo:
            _restrict(Path(repo.dvc_dir), mode)  # Its cache gets a copy of the table.
            with repo.config.edit() as config:
                config["core"].setdefault("analytics", False)
            for table in (t for t in tables if _git("ls-files", "--", str(t)) == ""):
                repo.add(os.fspath(table))
                for path in (table, *table.rglob("*")):
                    _restrict(path, mode)  # DVC may have put a new file in its place.
        if not root:  # DVC's experiments need a commit. The user's repository gets none from us.
            _git("add", "--", *COMMITTED, *(f"{table}.dvc" for table in tables))
            author = ["-c", "user.name=tabfit", "-c", "user.email=tabfit@localhost"]
            author = [] if _git("config", "--default=", "user.email") else author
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
