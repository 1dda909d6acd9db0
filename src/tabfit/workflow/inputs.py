"""Getting from a file to what training needs."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tabfit.evaluation.row_record import RowRecord
from tabfit.features.dataset import Dataset, featurize
from tabfit.prepared import Prepared, prepare
from tabfit.processes import has_ended, process_identity
from tabfit.reading.folders import open_data
from tabfit.settings.digests import data_digest, digest, stage_digests
from tabfit.settings.project import scratch_folder
from tabfit.settings.schema import Settings


@dataclass
class Inputs:
    """A table with its split, and the arrays made from it."""

    prepared: Prepared
    dataset: Dataset
    data_digest: str

    @classmethod
    def build(cls, settings: Settings, folder: Path) -> "Inputs":
        found = data_digest(settings.data)
        prepared = prepare(open_data(settings.data), settings, folder)
        return cls(prepared, featurize(prepared, settings, folder), found)

    @property
    def messages(self) -> list[str]:
        return [*self.prepared.notes, self.prepared.split.description]

    def row_record(self, predictions: np.ndarray | None = None) -> RowRecord:
        """Without test rows, it keeps these out-of-fold predictions, one for each row."""
        if predictions is None or not len(predictions) or self.prepared.split.test_rows:
            return self._row_record
        return replace(
            self._row_record, out_of_fold=predictions[self.dataset.fold >= 0].astype(np.float32)
        )

    @cached_property
    def _row_record(self) -> RowRecord:
        return RowRecord.of(self.prepared.table, self.dataset)

    @cached_property
    def task(self) -> str:
        """A digest that is equal for two runs if they score the same targets in the same folds."""
        data = self.dataset
        arrays = (data.fold, data.y, data.weight)
        hashes = [hashlib.sha256(array.data).hexdigest() for array in arrays]
        return digest(
            self.data_digest, data.metadata.table_schema.target, data.metadata.split.kind, hashes
        )


def fingerprint(settings: Settings, data_digest: str) -> str:
    """A digest that is equal for two trainings with the same settings, data and code."""
    return digest(settings.model_dump(), data_digest, stage_digests(settings)["train"])


@contextmanager
def workspace() -> Iterator[Path]:
    """A temporary folder on the project's disk, as the system's may be small or in memory."""
    scratch = scratch_folder()
    for stale in scratch.glob("arrays-*"):
        if has_ended(stale.stem.removeprefix("arrays-")):
            shutil.rmtree(stale, ignore_errors=True)
    prefix = f"arrays-{process_identity()}."
    with TemporaryDirectory(prefix=prefix, dir=scratch, ignore_cleanup_errors=True) as folder:
        yield Path(folder)
