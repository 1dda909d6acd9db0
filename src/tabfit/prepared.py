"""The result of the `prepare` stage: a typed table and its split."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import SerializeAsAny

from tabfit.errors import TabfitError
from tabfit.reading.dates import DAY, HOUR
from tabfit.reading.rows import Rows
from tabfit.reading.schema import Schema
from tabfit.reading.source import Source
from tabfit.reading.text import find_names, require_name
from tabfit.records import Record
from tabfit.settings.schema import Settings
from tabfit.splitters import UNUSED, Splitter, make_split
from tabfit.table.reading import read_table, remember_sizes
from tabfit.table.table import Table


class _Stored(Record):
    table_schema: Schema
    count: int
    notes: list[str]
    files: list[tuple[str, int]]
    test_start: int | None
    split: SerializeAsAny[Splitter]


@dataclass
class Prepared:
    table: Table
    split: Splitter
    fold: np.ndarray
    unit: np.ndarray

    @property
    def notes(self) -> list[str]:
        return self.table.notes + self.split.notes

    @property
    def newest(self) -> tuple[str, float] | None:
        """Where rows to predict follow in time: the time column, and a round time after the last.

        A model stores it, so it is no row's value.
        """
        if not (self.split.is_forecast and (name := self.split.column)):
            return None
        times = self.table.values(name)[self.fold != UNUSED]
        finest = np.ptp(times) / 1000 or 1
        grid = next((size for size in (DAY, HOUR, 60, 1) if size <= finest), finest)
        return name, float((times.max() // grid + 1) * grid)

    def history(self, names: list[str]) -> Rows:
        """These columns of all rows, without the targets that were left out as outliers."""
        rows, target = self.table.columns(*names), self.table.schema.target
        if target in rows.values and self.split.warnings:
            y = np.where(self.fold == UNUSED, np.nan, rows.values[target])
            return Rows(len(rows), rows.values | {target: y}, rows.levels)
        return rows

    def without_test_rows(self, settings: Settings) -> "Prepared":
        """The same table with every row available for training."""
        split = settings.split.model_copy(update={"test_size": 0})
        settings = settings.model_copy(update={"split": split})
        table = replace(self.table, test_start=None)
        return Prepared(table, *make_split(table, settings))

    @classmethod
    def load(cls, folder: Path) -> "Prepared":
        stored = _Stored.model_validate_json((folder / "table.json").read_bytes())
        rows, identities = folder / "rows.parquet", np.load(folder / "identity.npy", mmap_mode="r")
        table = Table(
            stored.table_schema,
            stored.count,
            stored.notes,
            rows,
            identities,
            stored.files,
            stored.test_start,
        )
        return cls(table, stored.split, np.load(folder / "fold.npy"), np.load(folder / "unit.npy"))


def helper_columns(source: Source, settings: Settings) -> set[str]:
    """Columns that the split, the lags or a formula read, even if they are no features."""
    lags = settings.features.lags
    wanted = [settings.split.column, *settings.features.lag_groups]
    wanted += lags if isinstance(lags, dict) else []
    for name, text in settings.features.derive.items():
        from tabfit.table.formulas import Formula  # A model without formulas needs no simpleeval.

        wanted += Formula(name, text).names
    return set(find_names(filter(None, wanted), source.columns).values())


def read_for_training(source: Source, settings: Settings, file: Path | None) -> Table:
    """The typed table, with every column that these settings need."""
    data, splitter, hidden = settings.data, Splitter.named(settings.split.by), []
    if settings.split.column and splitter.hides_column:
        hidden = [require_name(settings.split.column, source.columns, "split.column")]
    if role := splitter.column_role:
        data = data.model_copy(update={"roles": data.roles | dict.fromkeys(hidden, role)})
    return read_table(source, data, helper_columns(source, settings), file, hidden)


def prepare(source: Source, settings: Settings, folder: Path | None = None) -> Prepared:
    """Type and split the source, into `folder` or into memory."""
    if not settings.data.target:
        raise TabfitError("Set data.target to the column to predict.")
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    table = read_for_training(source, settings, folder and folder / "rows.parquet")
    split, fold, unit = make_split(table, settings)
    remember_sizes(table, fold >= 0)
    if split.hides_column and split.column:
        group = table.schema.column(split.column)
        group.role, group.reason = "helper", "divides the rows; new groups are unseen by design"
    if folder:
        stored = _Stored(
            table_schema=table.schema,
            count=table.count,
            notes=table.notes,
            files=table.files,
            test_start=table.test_start,
            split=split,
        )
        (folder / "table.json").write_text(stored.model_dump_json(indent=1), encoding="utf-8")
        np.save(folder / "fold.npy", fold)
        np.save(folder / "unit.npy", unit)
        np.save(folder / "identity.npy", table.identities)
    return Prepared(table, split, fold, unit)
