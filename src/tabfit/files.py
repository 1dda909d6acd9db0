"""Writing files so that a crash never leaves a part that passes for the whole."""

import glob
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tabfit.processes import has_ended, process_identity


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at. It becomes `target` only on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_drafts(target)
    draft = target.with_name(f".{target.name}.{process_identity()}.draft")
    try:
        if target.is_file():  # A private file stays private.
            draft.touch(target.stat().st_mode & 0o777 | 0o200)
        yield draft
        if draft.is_dir() and target.exists():
            # No portable call swaps two folders; `finished` covers the instant between renames.
            _remove(_previous(target))
            target.rename(_previous(target))
        draft.replace(target)
        _remove(_previous(target))
    finally:
        _remove(draft)


def finished(folder: Path) -> Path:
    """The last whole version of a folder that is written with `replacing`."""
    return _previous(folder) if not folder.exists() and _previous(folder).exists() else folder


def copy_linked_files(folder: Path) -> None:
    """Put a copy in the place of each link, as MLflow loads no model whose files are links."""
    for link in [path for path in folder.rglob("*") if path.is_symlink() and path.is_file()]:
        with replacing(link) as draft:
            shutil.copyfile(link, draft)


def _remove_abandoned_drafts(target: Path) -> None:
    """Those of a process that was killed outright; they can be as large as the table."""
    for draft in target.parent.glob(f".{glob.escape(target.name)}.*.draft"):
        if has_ended(draft.stem.removeprefix(f".{target.name}.")):
            _remove(draft)


def _previous(target: Path) -> Path:
    return target.with_name(f".{target.name}.previous")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
