"""The result of the `featurize` stage: arrays to train on, and the recipe that made them."""

import gc
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import SerializeAsAny

from tabfit.errors import listing
from tabfit.features.features import Features
from tabfit.features.fitting import fit_features
from tabfit.features.history import History, fit_history, lag_values
from tabfit.features.lags import plan_lags
from tabfit.features.profile import Profile
from tabfit.prepared import Prepared
from tabfit.reading.schema import Schema
from tabfit.records import Record
from tabfit.sampling import subsample
from tabfit.settings.schema import Settings
from tabfit.splitters import TEST, Splitter
from tabfit.table.leaks import find_leak, leak_warning

SAMPLE_CELLS = 10_000_000
SAMPLE_ROWS = 200_000
LARGE_ROWS = 200_000
MAPPED_BYTES = 1 << 28
ARRAYS = ("x", "y", "weight", "fold", "unit")


class Metadata(Record):
    table_schema: Schema
    split: SerializeAsAny[Splitter]
    features: Features
    profiles: dict[str, Profile]
    warnings: list[str]


@dataclass
class Dataset:
    """One entry a row of the table, test rows too: `fold` tells them apart."""

    metadata: Metadata
    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    fold: np.ndarray
    unit: np.ndarray
    """Under a time split, the rank of the row's time."""

    @property
    def train_rows(self) -> np.ndarray:
        return np.flatnonzero(self.fold >= 0)

    @property
    def test_rows(self) -> np.ndarray:
        return np.flatnonzero(self.fold == TEST)

    def take(self, index: np.ndarray, columns: int | slice = slice(None)) -> np.ndarray:
        """`x[index, columns]`. A large file is mapped a stretch at a time, to bound the memory."""
        mapped = self.x.base
        if not isinstance(mapped, np.memmap) or self.x.nbytes <= MAPPED_BYTES:
            return self.x[index, columns]
        stretch = (index // (MAPPED_BYTES // self.x[0].nbytes)).astype(np.uint16)
        found = np.empty((len(index), *self.x[0, columns].shape), dtype=np.float32)
        order, ends = np.argsort(stretch, kind="stable"), np.bincount(stretch).cumsum()
        for at in filter(len, np.split(order, ends)):
            found[at] = np.load(str(mapped.filename), mmap_mode="r")[index[at], columns]
        return found

    def release_memory(self) -> None:
        """What a training on a large table leaves behind is large too."""
        if len(self.x) >= LARGE_ROWS:
            gc.collect(1)  # The oldest generation is the libraries' own, and slow to search.

    @classmethod
    def load(cls, folder: Path) -> "Dataset":
        about = Metadata.model_validate_json((folder / "features.json").read_bytes())
        arrays = (np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in ARRAYS)
        return cls(about, *arrays)


def featurize(prepared: Prepared, settings: Settings, folder: Path | None = None) -> Dataset:
    """Fit the features on a sample of the training rows, then transform all rows by batch."""
    table, schema = prepared.table, prepared.table.schema
    training = np.flatnonzero(prepared.fold >= 0)
    sample = table.take(subsample(training, min(SAMPLE_ROWS, SAMPLE_CELLS // len(schema.columns))))
    lags = plan_lags(settings.features, schema, prepared.split)
    history = fit_history(lags, table.columns(*lags.inputs), prepared.fold) if lags else None
    lagged, is_forecast = lag_values(history, sample), prepared.split.is_forecast
    features = fit_features(sample, schema, settings.features, lags, lagged, is_forecast)
    leak = find_leak(sample, schema)
    about = Metadata(
        table_schema=schema,
        split=prepared.split,
        features=features,
        profiles={name: Profile.fit(sample.values[name]) for name in features.columns},
        warnings=[leak_warning(leak, settings)] if leak else [],
    )
    about.warnings += _lag_warnings(features, history)

    weight = schema.name_of("weight")
    y = table.columns(schema.target).values[schema.target]
    weights = table.columns(weight).values[weight] if weight else np.ones(table.count)
    arrays = {
        "y": y,
        "weight": weights.astype(np.float32),
        "fold": prepared.fold,
        "unit": prepared.unit,
    }
    batches = (features.transform(rows, lag_values(history, rows)) for rows in table.batches())
    if folder is None:
        return Dataset(about, np.concatenate(list(batches)), **arrays)

    folder.mkdir(parents=True, exist_ok=True)
    # Appended rather than mapped: a full disk is then an error, not a crash.
    with (folder / "x.npy").open("wb") as file:
        shape = (table.count, len(features.origins))
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": shape}
        )
        file.writelines(batch.data for batch in batches)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    (folder / "features.json").write_text(about.model_dump_json(), encoding="utf-8")
    return Dataset.load(folder)


def _lag_warnings(features: Features, history: History | None) -> Iterator[str]:
    if not features.lags or not history:
        return
    used = {own.name for own in features.inputs}
    if unused := [lag.name for lag in features.lags.lags if lag.name not in used]:
        yield f"The training rows have too little history for {listing(unused)}."
    if history.rows_a_time >= 1.5:
        yield (
            f"About {history.rows_a_time:,.0f} rows share each date, so a lag is their average. "
            "If they are separate series, name what tells them apart in features.lag_groups."
        )
