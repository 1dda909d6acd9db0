"""The files that `data.path` and `data.test_path` stand for: one, a folder's, or a glob's."""

import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple, Self

from tabfit.errors import TabfitError
from tabfit.settings.project import data_file, project_folder
from tabfit.settings.schema import DataSettings, Settings

# What Spark, DVC, Excel and people leave beside the parts of a table.
SKIPPED = (".*", "_*", "~$*", "*.dvc", "*.md", "readme*", "license*", "thumbs.db", "desktop.ini")


class FileSet(NamedTuple):
    """The files below `base` that match a glob or, without one, `base` itself."""

    base: Path
    pattern: Path | None = None

    @classmethod
    def at(cls, path: Path) -> Self:
        """A name that exists is no glob, even with brackets in it."""
        if path.is_dir():
            return cls(path, Path("**/*"))
        if path.exists():
            return cls(path)
        base = next((parent for parent in path.parents if parent.is_dir()), Path())
        pattern = path.relative_to(base)
        if not re.search(r"[*?[]", str(pattern)):
            return cls(path)
        return cls(base, pattern / "*" if pattern.name == "**" else pattern)

    def files(self, advice: str = "") -> list[Path]:
        """In the order of their names, in which `part-2` precedes `part-10`."""
        if self.pattern is None:
            if not self.base.is_file():
                raise TabfitError(f"There is no file {str(self.base)!r}.{advice}")
            return [self.base]
        try:
            matches = list(self.base.glob(str(self.pattern)))
        except ValueError as error:
            raise TabfitError(f"{self.pattern}: {error}.{advice}") from None
        # A broken link stays, to be named when it is opened: its rows would be missing.
        files = [file for file in matches if not file.is_dir() and not self._skips(file)]
        if not files:
            raise TabfitError(f"No file matches {str(self.base / self.pattern)!r}.{advice}")
        return sorted(files, key=lambda file: (_natural_order(file), file))

    def would_hold(self, file: Path) -> bool:
        """Whether this file, which need not exist yet, would be among them."""
        base, file = self.base.resolve(), file.resolve()
        if self.pattern is None or not file.is_relative_to(base):
            return file == base
        inside = file.relative_to(base)
        return _matches(inside.parts, self.pattern.parts) and not self._skips(self.base / inside)

    def _skips(self, file: Path) -> bool:
        assert self.pattern is not None
        # A glob that spells such a name out asks for it.
        skipped = [
            rule for rule in SKIPPED if not any(fnmatch(p, rule) for p in self.pattern.parts)
        ]
        names = file.relative_to(self.base).parts
        return any(fnmatch(name.lower(), rule) for name in names for rule in skipped)


def training_files(data: DataSettings) -> list[Path]:
    """Those of `data.path`, less the test's, which may lie among them."""
    files = FileSet.at(data_file(data.path)).files(" Check data.path.")
    tests = {file.resolve() for file in files_for_test(data)}
    if not (files := [file for file in files if file.resolve() not in tests]):
        raise TabfitError(
            "data.test_path names all of data.path, which leaves nothing to train on."
        )
    return files


def files_for_test(data: DataSettings) -> list[Path]:
    if not data.test_path:
        return []
    return FileSet.at(data_file(data.test_path)).files(" Check data.test_path.")


def with_paths(settings: Settings, table: Path) -> Settings:
    """For this table, with it and `data.test_path` counting from the working folder."""
    folder = Path() if project_folder() == Path.cwd() else Path.cwd()
    paths = {"path": table, "test_path": settings.data.test_path}
    found = {key: str(folder / Path(path).expanduser()) for key, path in paths.items() if path}
    return settings.model_copy(update={"data": settings.data.model_copy(update=found)})


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """As `Path.full_match` from Python 3.13 on."""
    if not patterns or not names:
        return not patterns and not names
    if patterns[0] == "**":
        return any(_matches(names[at:], patterns[1:]) for at in range(len(names)))
    return fnmatch(names[0], patterns[0]) and _matches(names[1:], patterns[1:])


def _natural_order(file: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.as_posix())
