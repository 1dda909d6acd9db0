"""The result of the `featurize` stage: arrays to train on, and the features that made them."""

import gc
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import SerializeAsAny

from tabfit.features.cross_fitting import cross_fitted_batches
from tabfit.features.pipeline import Features
from tabfit.features.scaling import Profile
from tabfit.prepared import Prepared
from tabfit.reading.schema import Schema
from tabfit.records import FrozenRecord
from tabfit.sampling import subsample
from tabfit.settings.schema import Settings
from tabfit.splitters import TEST, Splitter
from tabfit.steps import TrainingSample
from tabfit.table.leaks import find_leak, leak_warning

SAMPLE_CELLS = 10_000_000
SAMPLE_ROWS = 200_000
LARGE_ROWS = 200_000
MAPPED_BYTES = 1 << 28
ARRAYS = ("x", "y", "weight", "fold", "unit", "subject")
STEP_ARRAY = ".step.npy"
# The name, among a dataset's arrays, of the cross-fitted columns under folds of whole subjects.
BY_SUBJECT = "by_subject"


class Metadata(FrozenRecord):
    table_schema: Schema
    split: SerializeAsAny[Splitter]
    features: Features
    profiles: dict[str, Profile]
    warnings: list[str]
    leak: list[str] = []
    newest: tuple[str, float] | None = None


@dataclass(frozen=True)
class Dataset:
    """One entry a row of the table, test rows too: `fold` tells them apart."""

    metadata: Metadata
    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    fold: np.ndarray
    unit: np.ndarray
    """Under a time split, the rank of the row's time."""
    subject: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Empty unless rows repeat subjects."""
    masked: Mapping[int, float] = field(default_factory=dict)
    """Columns of `x` that `take` sets to one value."""
    replaced: Mapping[int, np.ndarray] = field(default_factory=dict)
    """Columns of `x` that `take` reads from other arrays."""
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The feature steps' `training_arrays`."""

    @property
    def split(self) -> Splitter:
        return self.metadata.split

    @property
    def features(self) -> Features:
        return self.metadata.features

    @property
    def train_rows(self) -> np.ndarray:
        return np.flatnonzero(self.fold >= 0)

    @property
    def test_rows(self) -> np.ndarray:
        return np.flatnonzero(self.fold == TEST)

    @cached_property
    def counts(self) -> np.ndarray:
        """The weights as numbers of rows."""
        return _as_counts(self.weight, self.fold)

    @cached_property
    def exposure(self) -> np.ndarray:
        if (column := self.features.exposure_column) is None:
            return np.broadcast_to(1.0, len(self.y))
        return self._read(np.arange(len(self.y)), column).astype(np.float64)

    def rates(self, rows: np.ndarray) -> np.ndarray:
        """The targets per unit of exposure, which is what networks predict."""
        return self.y[rows] / self.exposure[rows]

    def rate_weights(self, rows: np.ndarray, exposure_power: float) -> np.ndarray:
        if any(step.scales_target for step in self.features.steps):
            exposure_power = 0
        return self.counts[rows] * self.exposure[rows] ** exposure_power

    def rows_in(self, folds: tuple[int, ...]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.fold, folds)).astype(np.int32)

    def take(self, index: np.ndarray) -> np.ndarray:
        """`x[index]`. A large file is mapped a stretch at a time, to bound the memory."""
        found = self._read(index, slice(None))
        for column, values in self.replaced.items():
            found[:, column] = values[index]
        found[:, list(self.masked)] = list(self.masked.values())
        return found

    def take_column(self, index: np.ndarray, column: int) -> np.ndarray:
        if column in self.masked:
            return np.full(len(index), self.masked[column], dtype=np.float32)
        if column in self.replaced:
            return self.replaced[column][index]
        return self._read(index, column)

    def _read(self, index: np.ndarray, columns: int | slice) -> np.ndarray:
        mapped = self.x.base
        if not isinstance(mapped, np.memmap) or self.x.nbytes <= MAPPED_BYTES:
            return self.x[index, columns]
        stretch = (index // (MAPPED_BYTES // self.x[0].nbytes)).astype(np.uint16)
        found = np.empty((len(index), *self.x[0, columns].shape), dtype=np.float32)
        order, ends = np.argsort(stretch, kind="stable"), np.bincount(stretch).cumsum()
        for at in filter(len, np.split(order, ends)):
            found[at] = np.load(str(mapped.filename), mmap_mode="r")[index[at], columns]
        return found

    def with_folds_by(self, groups: np.ndarray, folds: int, seed: int) -> "Dataset":
        """The training rows in K folds that keep each of `groups` whole."""
        split, fold, unit = _folds_by(groups, self.fold, self.unit, folds, seed)
        return replace(self, metadata=self.metadata.replace(split=split), fold=fold, unit=unit)

    def release_memory(self) -> None:
        """What a training on a large table leaves behind is large too."""
        if len(self.x) >= LARGE_ROWS:
            gc.collect(1)  # The oldest generation is the libraries', and slow to search.

    @classmethod
    def load(cls, folder: Path) -> "Dataset":
        metadata = Metadata.model_validate_json((folder / "features.json").read_bytes())
        arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in ARRAYS}
        files = folder.glob(f"*{STEP_ARRAY}")
        further = {f.name.removesuffix(STEP_ARRAY): np.asarray(np.load(f, "r")) for f in files}
        return cls(metadata, **{k: np.asarray(v) for k, v in arrays.items()}, arrays=further)  # type: ignore[arg-type]


def sampled(rows: np.ndarray, schema: Schema) -> np.ndarray:
    """As many of these positions as are worth holding all cells of."""
    return subsample(rows, min(SAMPLE_ROWS, SAMPLE_CELLS // len(schema.columns)))


def featurize(prepared: Prepared, settings: Settings, folder: Path | None = None) -> Dataset:
    """Fit the features on a sample of the training rows, then transform all rows by batch."""
    table, schema = prepared.table, prepared.table.schema
    name = schema.name_of("weight")
    weight = (table.values(name) if name else np.ones(table.count)).astype(np.float32)
    positions = sampled(np.flatnonzero(prepared.fold >= 0), schema)
    counts = _as_counts(weight, prepared.fold)[positions].astype(np.float64)
    sample = TrainingSample(table.take(positions), counts, prepared, settings, positions)
    features = Features.fit(sample)

    # Where series differ in size, their names all but give the target, and that is no leak.
    harmless = set(features.history_columns) - set(features.required_columns)
    harmless.update(features.series_columns)
    leak = [name for name in find_leak(sample.rows, schema) if name not in harmless]
    used = {column.name for column in features.inputs}
    metadata = Metadata(
        newest=prepared.newest,
        table_schema=schema,
        split=prepared.split,
        features=Features.model_validate(features.model_dump()),  # Without the table's history.
        profiles={name: Profile.fit(sample.rows.values[name]) for name in features.number_columns},
        leak=leak,
        warnings=[
            *prepared.split.warnings,
            *([leak_warning(leak, settings)] if leak else []),
            *(warning for step in features.steps for warning in step.fit_warnings(used)),
        ],
    )
    subject: np.ndarray = np.empty(0)
    if subjects := features.subjects:
        subject = pd.factorize(subjects.keys(table.columns(*subjects.columns)))[0]
    y = table.values(schema.target)
    arrays: tuple[Any, Any, Any, Any, Any] = (y, weight, prepared.fold, prepared.unit, subject)
    batches = cross_fitted_batches(features, sample)
    further = {k: v for step in features.steps for k, v in step.training_arrays(prepared).items()}
    if subjects and features.cross_fitted:
        further[BY_SUBJECT] = _cross_fitted_by_subject(features, sample, subject)
    if folder is None:
        return Dataset(metadata, np.concatenate(list(batches)), *arrays, arrays=further)

    folder.mkdir(parents=True, exist_ok=True)
    # Appended rather than mapped: a full disk is then an error, not a crash.
    with (folder / "x.npy").open("wb") as file:
        shape = (table.count, len(features.origins))
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": shape}
        )
        file.writelines(batch.data for batch in batches)
    for stem, array in zip(ARRAYS[1:], arrays, strict=True):
        np.save(folder / f"{stem}.npy", array)
    for stem, array in further.items():
        np.save(folder / f"{stem}{STEP_ARRAY}", array)
    (folder / "features.json").write_text(metadata.model_dump_json(), encoding="utf-8")
    return Dataset.load(folder)


def _folds_by(
    groups: np.ndarray, fold: np.ndarray, unit: np.ndarray, folds: int, seed: int
) -> tuple[Splitter, np.ndarray, np.ndarray]:
    rows, splitter = np.flatnonzero(fold >= 0), Splitter()
    fold, unit = fold.copy(), unit.copy()
    unit[rows] = splitter.order(groups[rows], seed)
    fold[rows] = unit[rows] % folds
    return splitter.replace(folds=int(fold.max()) + 1, train_rows=len(rows)), fold, unit


def _cross_fitted_by_subject(
    features: Features, sample: TrainingSample, subject: np.ndarray
) -> np.ndarray:
    """[rows, cross-fitted columns], as a new subject gets them: from other subjects only."""
    prepared, split = sample.prepared, sample.settings.split
    folds = _folds_by(subject, prepared.fold, prepared.unit, split.folds, split.seed)
    sample = sample._replace(prepared=Prepared(prepared.table, *folds))
    batches = cross_fitted_batches(features, sample)
    return np.concatenate([x[:, features.cross_fitted] for x in batches])


def _as_counts(weight: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Whole weights count rows: 2 is a repeated row. Others are relative, and average 1."""
    training = weight[fold >= 0]
    return weight / training.mean() if (training % 1).any() else weight
