"""The one path from cells to typed columns, at fit and at predict."""

import copy
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfit.arrays import count_refused, may_hold
from tabfit.errors import TabfitError, listing
from tabfit.reading import dates
from tabfit.reading.columnar import simplified
from tabfit.reading.conventions import Conventions
from tabfit.reading.durations import from_timedeltas, parse_clock, parse_duration, parse_times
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
    distinct,
    find_names,
    fold,
    holds,
)
from tabfit.reading.turns import Turns
from tabfit.settings.schema import ReadingSettings

SPELLINGS = 100_000  # A forecast names every series as it was written.
TEXTS = (pa.StringArray, pa.LargeStringArray)
TIMES = (pa.TimestampArray, pa.DurationArray)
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
        is_fitting: bool = False,
    ) -> None:
        """Optional columns may be absent. Extra ones may also be unreadable.

        `is_fitting` fills `spellings` and `zones`, for a model to store.
        """
        self.source, self._extra = source, [column.name for column in extra]
        optional = (*optional, *extra)
        self.source_names = find_names([c.name for c in (*required, *optional)], source.columns)
        if absent := [column.name for column in required if column.name not in self.source_names]:
            raise TabfitError(
                f"{source.name} lacks the column{'s' * (len(absent) > 1)} {listing(absent)}. "
                f"It has {listing(source.columns) or 'none'}."
            )
        self._columns = [c for c in (*required, *optional) if c.name in self.source_names]
        self._datetimes = [
            spec for spec in schema.datetimes if self.source_names.keys() >= {*spec.parts.values()}
        ]
        self._is_version_1 = schema.version == 1
        self._missing = {fold(text) for text in (*schema.missing, *reading.missing)}
        numbers = filter(None, map(parse_either_way, self._missing))
        self._words = dict.fromkeys(self._missing, math.nan)
        self._missing_numbers = [number.value for number in numbers]
        self._is_fitting = is_fitting
        self._keys: dict[bool, dict[str, str]] = {False: {}, True: {}}
        self.spellings: dict[str, dict[str, str]] = {}
        self.zones: dict[str, set[str | None]] = {}
        self.conventions = Conventions(source, schema, reading, self._columns, self.source_names)

    def batches(self) -> Iterator[tuple[Cells, Rows]]:
        for part in self.parts():
            with naming_damage(part.source.name):
                for cells in part.source.batches():
                    yield cells, part.parse(cells)

    def pending_batches(self) -> Iterator[Callable[[], tuple[Cells, Rows]]]:
        """For each batch, the work of parsing it. Threads may do that, if they start in order."""

        def parse(part: Self, read: Callable[[], Cells]) -> tuple[Cells, Rows]:
            with naming_damage(part.source.name):
                rows = part.parse(cells := read())
            if part is not self:
                self._gather(part)
            return cells, rows

        turns, names = Turns(), self.source_names
        wanted = {names[c.name]: c.kind if c.form == "plain" else None for c in self._columns}
        for part in self.parts():
            with naming_damage(part.source.name):
                for read in part.source.pending_batches(wanted):
                    yield turns.add(partial(parse, part, read))

    def parts(self) -> Iterator[Self]:
        """A parser for each file of the source. What they find out is gathered here."""
        if self.source.parts == [self.source]:
            yield self
            return
        for source, conventions in zip(self.source.parts, self.conventions.parts(), strict=True):
            part = copy.copy(self)
            part.source, part.conventions = source, conventions
            yield part
            self._gather(part)

    def _gather(self, part: Self) -> None:
        self.conventions.decimals |= part.conventions.decimals
        self.conventions.orders |= part.conventions.orders
        for kind, text in part.source.notes.copy().items():
            self.source.notes.setdefault(kind, f"{part.source.name}: {text}")

    def parse(self, cells: Cells) -> Rows:
        rows = Rows(len(next(iter(cells.values()))))
        for column in self._columns:
            name = self.source_names[column.name]
            try:
                if column.has_levels:
                    rows.levels[column.name] = self._categories(column, cells[name])
                elif column.kind == "date":
                    rows.values[column.name] = self._dates(column, name, cells)
                else:
                    rows.values[column.name] = self._numbers(column, name, cells)
            except CellError as error:
                if column.name in self._extra:
                    continue
                raise self.source.cell_error(name, error.value, _advice(error, column)) from None
        for spec in self._datetimes:
            rows.values[spec.name] = self._assembled(spec, rows)
        return rows

    def _categories(self, column: Column, cells: pa.Array) -> Levels:
        codes, values = distinct(cells)
        if not isinstance(values, TEXTS):
            values = simplified(values)
            if values.type == pa.float32() and not self._is_version_1:
                values = values.cast(pa.string()).cast(pa.float64())  # 0.7, not 0.699999988.
        texts, known = list(map(as_text, values.to_pylist())), self._keys[column.keeps_case]
        if self._is_fitting:
            spelt = self.spellings.setdefault(column.name, {})
            for text in texts[: max(0, SPELLINGS - len(spelt))]:
                spelt.setdefault(category_key(text, column.keeps_case), text)
        return Levels(codes, [known.get(text) or self._key(column, text) for text in texts])

    def _key(self, column: Column, text: str) -> str:
        key, known = category_key(text, column.keeps_case), self._keys[column.keeps_case]
        if key.casefold() in self._missing:
            return ""
        if column.kind == "category" and len(known) < SPELLINGS:  # The next batch has them too.
            known[text] = key
        return key

    def _dates(self, column: Column, name: str, batch: Cells) -> np.ndarray:
        cells = batch[name]
        if cells.type == pa.string():
            day_first = partial(self.conventions.day_first, name, column.name, batch)
            seconds = dates.parse_dates(cells, day_first, self._missing, column.first_year)
        elif pa.types.is_timestamp(cells.type):
            seconds = dates.from_timestamps(cells)
        else:
            seconds = dates.from_numbers(self._cleared(cells.to_numpy(zero_copy_only=False)))
        if column.zone:
            return dates.in_zone(cells, seconds, column.zone)
        zones = self.zones.setdefault(column.name, set())
        if self._is_fitting and None not in zones and len(zones) < 2:
            zones |= dates.zones_of(cells, seconds)
        return np.floor(seconds) if self._is_version_1 else seconds

    def _numbers(self, column: Column, name: str, batch: Cells) -> np.ndarray:
        cells, has_sign = batch[name], None
        if isinstance(cells, np.ndarray):
            values = cells
        elif isinstance(cells, TIMES):
            return self._durations(column, cells)
        elif not isinstance(cells, pa.StringArray):
            values = cells.to_numpy(zero_copy_only=False)
        elif column.form == "month name":
            return map_distinct(cells, _month_number)
        elif column.form != "plain":
            seconds = parse_times(cells, partial(parse_time, column), self._missing)
            return (np.floor(seconds) if self._is_version_1 else seconds) / dates.HOUR
        else:
            decimal = self.conventions.decimal(name, batch, column.counts_thousands)
            words = self._words | TRUTH_VALUES if column.is_fraction else self._words
            values = parse_numbers(cells, decimal, words, partial(_in_unit_of, column))
            if holds(cells, b"%", "％".encode()):
                signed = pc.match_substring_regex(cells, "[%％]").fill_null(False)
                has_sign = signed.to_numpy(zero_copy_only=False)
        values = self._cleared(values)
        if has_sign is None and column.unit != "%":
            return values
        has_sign = np.zeros(len(values), dtype=bool) if has_sign is None else has_sign
        return self.conventions.shares(column, name, values, has_sign)

    def _durations(self, column: Column, cells: pa.Array) -> np.ndarray:
        if isinstance(cells, pa.DurationArray) and column.form != "plain":
            return from_timedeltas(cells) / dates.HOUR
        if isinstance(cells, pa.DurationArray) and self._is_version_1:
            return from_timedeltas(cells)
        raise CellError(cells[0].as_py(), "is not a number")

    def _cleared(self, values: np.ndarray) -> np.ndarray:
        """As float64, with NaN for infinities and for the codes in `data.missing`."""
        unusable = np.isinf(values)
        if self._missing_numbers:
            codes = np.array(self._missing_numbers)
            # A code like -999.9 is another number once it has been a float32.
            with np.errstate(over="ignore"):
                narrowed = codes[(codes % 1 != 0) | (values.dtype == np.float32)].astype(np.float32)
            unusable = unusable | np.isin(values, np.append(codes, narrowed))
        values = values.astype(np.float64, copy=False)
        return np.where(unusable, np.nan, values) if may_hold(unusable) else values

    def _assembled(self, spec: DatetimeSpec, rows: Rows) -> np.ndarray:
        parts = {part: rows.values[name] for part, name in spec.parts.items()}
        for part, values in parts.items():
            low, high = PART_RANGES.get(part, (-np.inf, np.inf))
            if count_refused(wrong := (values < low) | (values > high)):
                name = self.source_names[spec.parts[part]]
                value = as_text(values[wrong][0].item())
                raise self.source.cell_error(name, value, f"is not a valid {part}.")
        seconds = parts.get("date")
        if seconds is None:
            day = parts.get("day", np.ones(len(rows)))
            seconds = dates.from_parts(parts["year"], parts["month"], day)
        if "hour" not in parts:
            return seconds
        clock = parts["hour"] * dates.HOUR + parts.get("minute", 0) * 60
        clock = np.round(np.nan_to_num(clock), 0 if self._is_version_1 else 6)
        return dates.to_microseconds(seconds - seconds % dates.DAY + clock)


def _in_unit_of(column: Column, number: Number) -> float | None:
    """A currency or percent sign may be added to a column that had no unit."""
    fits = number.unit in ("", column.unit) or (not column.unit and SIGN.fullmatch(number.unit))
    return number.value if fits else None


def parse_time(column: Column, text: str) -> float | None:
    """Seconds, for a cell of a column of times. A bare number of a duration is hours."""
    if column.form == "clock" and (seconds := parse_clock(text)) is not None:
        return seconds
    if column.form != "clock" and re.fullmatch(r"\s*\d{1,9}(\.\d+)?\s*", text):
        return float(text) * dates.HOUR
    return parse_duration(text, minutes_first=column.form == "m:ss")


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
