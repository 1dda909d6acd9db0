"""Getting from a file to what training needs."""

import hashlib
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from tabfit.features.dataset import Dataset, featurize
from tabfit.settings.digests import digest, file_digest, source_digests
from tabfit.settings.project import data_file, scratch_folder
from tabfit.settings.schema import Settings
from tabfit.table.formats import open_file
from tabfit.table.prepared import Prepared, prepare


@dataclass
class Inputs:
    prepared: Prepared
    dataset: Dataset
    data_digest: str

    @classmethod
    def build(cls, settings: Settings, folder: Path) -> "Inputs":
        data_digest = file_digest(data_file(settings.data.path))
        prepared = prepare(
            open_file(data_file(settings.data.path), settings.data), settings, folder
        )
        return cls(prepared, featurize(prepared, settings, folder), data_digest)

    @property
    def messages(self) -> list[str]:
        return [*self.prepared.notes, self.prepared.split.description]

    @cached_property
    def task(self) -> str:
        """Equal for two runs if they score the same targets in the same folds."""
        data = self.dataset
        arrays = (data.fold, data.y, data.weight)
        hashes = [hashlib.sha256(array.data).hexdigest() for array in arrays]
        return digest(self.data_digest, data.about.table_schema.target, data.about.split.by, hashes)


def fingerprint(settings: Settings, data_digest: str) -> str:
    """Equal for two trainings with the same settings, data and code."""
    return digest(settings.model_dump(), data_digest, source_digests()["train"])


@contextmanager
def workspace() -> Iterator[Path]:
    """A temporary folder on the project's disk, as the system's may be small or in memory."""
    for stale in scratch_folder().glob(f"arrays-{socket.gethostname()}-*-*"):
        if not psutil.pid_exists(int(stale.name.split("-")[-2])):
            shutil.rmtree(stale, ignore_errors=True)
    prefix = f"arrays-{socket.gethostname()}-{os.getpid()}-"
    with TemporaryDirectory(
        prefix=prefix, dir=scratch_folder(), ignore_cleanup_errors=True
    ) as folder:
        yield Path(folder)
