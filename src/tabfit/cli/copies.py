"""The copies of the user's tables that `init` puts into a project's `data/`."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from tabfit.errors import TabfitError
from tabfit.settings.data_files import FileSet

DATA = Path("data")


@dataclass
class Copies:
    """Places count from the project's folder."""

    project: Path
    originals: dict[Path, Path] = field(default_factory=dict)
    """By the place of each copy."""
    tracked: list[Path] = field(default_factory=list)
    """The files and folders for DVC to track."""
    in_place: list[str] = field(default_factory=list)
    """The files and folders that are read where they are."""
    files: list[Path] = field(default_factory=list)
    """All that hold rows, copied or not."""

    def keep(self, path: str, files: list[Path]) -> str:
        """Plan to read a path where it is. Returns it, as `add` does."""
        self.files += files
        project = self.project.resolve()
        base = FileSet.at(Path(os.path.normpath(project / path))).base  # DVC takes no glob.
        self.in_place.append(Path(os.path.relpath(base, project)).as_posix())
        return path

    def add(self, path: Path, files: list[Path]) -> str:
        """Plan to copy these files of a path. Returns the path as the project's setting."""
        found, data = FileSet.at(path), (self.project / DATA).resolve()
        base = found.base.resolve() if found.pattern else found.base.parent.resolve() / path.name
        place = DATA / (base.relative_to(data) if base.is_relative_to(data) else base.name)
        if place in self.tracked and not base.is_relative_to(data):  # As test/t.csv and t.csv are.
            place = place.with_name(f"test_{place.name}")
        copies = {place / file.relative_to(found.base): file for file in files}
        for copy, original in copies.items():
            if (existing := self.project / copy).exists() and not existing.samefile(original):
                raise TabfitError(
                    f"{existing} exists already. Choose a new folder; nothing was changed."
                )
        self.originals |= copies
        self.files += files
        # DVC keeps its records in data/, and takes no output within another.
        for output in copies if place == DATA else [place]:
            if not any(map(output.is_relative_to, self.tracked)):
                self.tracked.append(output)
        return (place / found.pattern if found.pattern and not path.is_dir() else place).as_posix()

    def write(self, project: Path, mode: int) -> None:
        """Into this folder, which may be a draft of the project's."""
        (project / DATA).mkdir(exist_ok=True)
        for place, original in self.originals.items():
            if not (copy := project / place).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.touch(mode & 0o666)
                shutil.copyfile(original, copy)
