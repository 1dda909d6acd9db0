"""The one path from cells to typed columns, at fit and at predict."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from tabfit.errors import TabfitError, listing
from tabfit.reading import dates
from tabfit.reading.conventions import Conventions
from tabfit.reading.formats import naming_damage
from tabfit.reading.numbers import SIGN, Number, map_distinct, parse_either_way, parse_numbers
from tabfit.reading.rows import Levels, Rows
from tabfit.reading.schema import Column, DatetimeSpec, Schema
from tabfit.reading.source import Cells, Source
from tabfit.reading.text import (
    MISSING_VALUES,
    TRUTH_VALUES,
    CellError,
    as_text,
    category_key,
    find_names,
    fold,
    holds,
)
from tabfit.settings.schema import ReadingSettings

SPELLINGS = 200
PART_RANGES = {
    "year": (1500, 2499),
    "month": (1, 12),
    "day": (1, 31),
    "hour": (0, 24),
    "minute": (0, 59),
}


class ColumnParser:
    """Types the batches of one source by a schema."""

    def __init__(
        self,
        source: Source,
        schema: Schema,
        reading: ReadingSettings,
        required: Sequence[Column],
        optional: Sequence[Column] = (),
        extra: Sequence[Column] = (),
    ) -> None:
        """Optional columns may be absent. Extra ones may also be unreadable."""
        self.source, self._extra = source, [column.name for column in extra]
        optional = (*optional, *extra)
        self.source_names = find_names((c.name for c in (*required, *optional)), source.columns)
        if absent := [column.name for column in required if column.name not in self.source_names]:
            raise TabfitError(
                f"{source.name} lacks the column{'s' * (len(absent) > 1)} {listing(absent)}. "
                f"It has {listing(source.columns) or 'none'}."
            )
        self._columns = [c for c in (*required, *optional) if c.name in self.source_names]
        self._moments = [
            moment
            for moment in schema.moments
            if self.source_names.keys() >= {*moment.parts.values()}
        ]
        self._missing = {fold(text) for text in (*schema.missing, *reading.missing)}
        numbers = filter(None, map(parse_either_way, self._missing))
        self._words = dict.fromkeys(self._missing, math.nan)
        self._missing_numbers = [number.value for number in numbers]
        kinds = {self.source_names[c.name]: c.kind for c in self._columns if c.kind}
        self.spellings: dict[str, dict[str, str]] = {}
        self.conventions = Conventions(source, schema, reading, kinds)

    def batches(self) -> Iterator[tuple[Cells, Rows]]:
        with naming_damage(self.source.name):
            for cells in self.source.batches():
                yield cells, self._rows(cells)

    def _rows(self, cells: Cells) -> Rows:
        rows = Rows(len(next(iter(cells.values()))))
        for column in self._columns:
            name = self.source_names[column.name]
            try:
                if column.kind == "category":
                    rows.levels[column.name] = self._categories(column, cells[name])
                elif column.kind == "date":
                    rows.values[column.name] = self._dates(column, name, cells)
                else:
                    rows.values[column.name] = self._numbers(column, name, cells)
            except CellError as error:
                if column.name in self._extra:
                    continue
                raise self.source.cell_error(name, error.value, _advice(error, column)) from None
        for moment in self._moments:
            rows.values[moment.name] = self._assembled(moment, rows)
        return rows

    def _categories(self, column: Column, cells: pa.Array) -> Levels:
        encoded = cells.dictionary_encode(null_encoding="encode")
        texts = list(map(as_text, encoded.dictionary.to_pylist()))
        keys = [category_key(text, column.keeps_case) for text in texts]
        spelt = self.spellings.setdefault(column.name, {})
        for key, text in islice(zip(keys, texts, strict=True), max(0, SPELLINGS - len(spelt))):
            spelt.setdefault(key, text)
        keys = ["" if key.casefold() in self._missing else key for key in keys]
        return Levels(encoded.indices.to_numpy(), keys)

    def _dates(self, column: Column, name: str, batch: Cells) -> np.ndarray:
        cells = batch[name]
        if cells.type == pa.string():
            day_first = partial(self.conventions.day_first, name, column.name, batch)
            return dates.parse_dates(cells, day_first, self._missing)
        if pa.types.is_timestamp(cells.type):
            return dates.from_timestamps(cells)
        return dates.from_numbers(self._cleared(cells.to_numpy(zero_copy_only=False)))

    def _numbers(self, column: Column, name: str, batch: Cells) -> np.ndarray:
        cells = batch[name]
        if not isinstance(cells, pa.StringArray):
            if isinstance(cells, pa.TimestampArray):
                raise CellError(cells[0].as_py(), "is not a number")
            return _unless_bare_share(column, self._cleared(cells.to_numpy(zero_copy_only=False)))
        if column.form == "clock":
            return dates.parse_clocks(cells, self._missing) / dates.HOUR
        if column.form == "month name":
            return map_distinct(cells, _month_number)
        decimal = self.conventions.decimal(name, batch, column.counts_thousands)
        words = self._words | TRUTH_VALUES if column.is_fraction else self._words
        has_percent = column.unit == "%" and holds(cells, b"%", "％".encode())
        in_own_unit = partial(_in_unit_of, column, has_percent)
        values = self._cleared(parse_numbers(cells, decimal, words, in_own_unit))
        return values if has_percent else _unless_bare_share(column, values)

    def _cleared(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float64, copy=False)
        unusable = np.isinf(values)
        if self._missing_numbers:
            unusable |= np.isin(values, self._missing_numbers)
        return np.where(unusable, np.nan, values) if unusable.any() else values

    def _assembled(self, moment: DatetimeSpec, rows: Rows) -> np.ndarray:
        parts = {part: rows.values[name] for part, name in moment.parts.items()}
        for part, values in parts.items():
            low, high = PART_RANGES.get(part, (-np.inf, np.inf))
            if (wrong := (values < low) | (values > high)).any():
                name = self.source_names[moment.parts[part]]
                value = as_text(values[wrong][0].item())
                raise self.source.cell_error(name, value, f"is not a valid {part}.")
        seconds = parts.get("date")
        if seconds is None:
            day = parts.get("day", np.ones(len(rows)))
            seconds = dates.from_parts(parts["year"], parts["month"], day)
        if "hour" not in parts:
            return seconds
        clock = parts["hour"] * dates.HOUR + parts.get("minute", 0) * 60
        return seconds - seconds % dates.DAY + np.round(np.nan_to_num(clock))


def _in_unit_of(column: Column, beside_percent: bool, number: Number) -> float | None:
    if beside_percent and not number.unit:
        _unless_bare_share(column, np.array([number.value]))
    if number.unit in ("", column.unit):
        return number.value
    if column.unit or not SIGN.fullmatch(number.unit):
        return None
    return number.value / 100 if number.unit == "%" and column.is_fraction else number.value


def _unless_bare_share(column: Column, values: np.ndarray) -> np.ndarray:
    """A spreadsheet stores 50% as 0.5."""
    if (
        column.unit == "%"
        and not column.is_fraction
        and 0 < np.abs(np.nan_to_num(values)).max() <= 1
    ):
        value = as_text(values[np.nan_to_num(values) != 0][0].item())
        raise CellError(value, "could be a share or a percentage, in a column of % signs")
    return values


def _month_number(text: str) -> float:
    key = category_key(text)
    if key in MISSING_VALUES:
        return math.nan
    if key not in dates.MONTHS and not key.isdecimal():
        raise CellError(text, "is not a month")
    return dates.MONTHS.get(key) or int(key)


def _advice(error: CellError, column: Column) -> str:
    if column.role == "feature":
        return (
            f"{error}. Correct it, list it in data.missing, or train with the column as a "
            "category (data.roles)."
        )
    return f"{error}. Correct it, or list it in data.missing."
