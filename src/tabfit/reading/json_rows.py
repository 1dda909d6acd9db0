"""Rows that name their cells: JSON objects, and dicts."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import islice
from types import NoneType
from typing import IO, Any

import numpy as np

from tabfit.errors import TabfitError
from tabfit.reading.columnar import as_texts
from tabfit.reading.delimited import read_lines
from tabfit.reading.layout import checked_names
from tabfit.reading.limits import MAX_COLUMNS, MAX_JSON_CHARACTERS, batch_rows, check_limit
from tabfit.reading.schema import Kind
from tabfit.reading.source import Cells, Source, Wanted
from tabfit.reading.text import name_key

NUMBER_TYPES = {int, float, NoneType}
_name_key = lru_cache(1024)(name_key)  # One row after another comes with the same keys.


class Records(Source):
    """One JSON object a row. A key that a row lacks is a missing cell."""

    def __init__(
        self,
        name: str,
        records: Callable[[], Iterable[Mapping[str, object]]],
        as_cells: Callable[[list[Any], Kind | None], Any] = lambda values, _: as_texts(values),
    ) -> None:
        """`as_cells` is given a column's values and, by `pending_batches`, its kind."""
        super().__init__(name)
        self._records, self._as_cells = records, as_cells
        self._names = column_of_key(records(), name)
        self._keys = list(dict.fromkeys(self._names.values()))
        self.columns = checked_names(self._keys, name)

    def batches(self) -> Iterator[Cells]:
        return (self._cells(batch, dict.fromkeys(self.columns)) for batch in self._lists())

    def pending_batches(self, kinds: Wanted) -> Iterator[Callable[[], Cells]]:
        wanted = dict.fromkeys(self.columns) | dict(kinds)  # The others may be copied to a file.
        return (partial(self._cells, batch, wanted) for batch in self._lists())

    def _lists(self) -> Iterator[list[Mapping[str, object]]]:
        records = iter(self._records())
        if len(self._keys) < len(self._names):
            records = ({self._names[key]: row[key] for key in row} for row in records)
        while batch := list(islice(records, batch_rows(len(self.columns)) // 4 + 1)):
            yield batch

    def _cells(self, batch: list[Mapping[str, object]], kinds: Wanted) -> Cells:
        return {
            name: self._as_cells([record.get(key) for record in batch], kinds[name])
            for name, key in zip(self.columns, self._keys, strict=True)
        }


def json_numbers(values: list[Any]) -> np.ndarray | None:
    """The values as numbers, if they are nothing but numbers and blanks."""
    if (types := set(map(type, values))) <= NUMBER_TYPES and types != {NoneType}:
        try:
            return np.array(values, np.int64 if types == {int} else np.float64)
        except OverflowError:
            return None
    return None


def column_of_key(records: Iterable[Mapping[Any, Any]], where: str) -> dict:
    """Each key with its column. Spellings of one name share one, unless a record has both."""
    names: dict[Any, str] = {}
    apart: set[str] = set()
    previous = None
    for record in records:
        if record.keys() != previous:
            previous = record.keys()
            names |= {key: _name_key(str(key)) for key in record if key not in names}
            check_limit("columns", len(names), MAX_COLUMNS, where)
            if len(set(names.values())) < len(names):
                counts = Counter(names[key] for key in record)
                apart.update(name for name, count in counts.items() if count > 1)
    first = {name: key for key, name in reversed(names.items())}
    return {key: key if name in apart else first[name] for key, name in names.items()}


def json_records(open_lines: Callable[[], IO[str]], name: str) -> Iterator[Mapping[str, object]]:
    """The objects of JSON Lines, or of one JSON array."""
    with open_lines() as text:
        is_array = (start := text.read(100)).lstrip().startswith("[")
        whole = start + text.read(MAX_JSON_CHARACTERS) if is_array else ""
    check_limit("characters in one JSON array", len(whole), MAX_JSON_CHARACTERS, name)
    for number, line in enumerate([whole] if is_array else read_lines(open_lines, name), start=1):
        try:
            content = json.loads(line) if line.strip() else []
        except (ValueError, RecursionError) as error:
            number, content = getattr(error, "lineno", 1) if is_array else number, None
        for record in content if isinstance(content, list) else [content]:
            if not isinstance(record, dict):
                raise TabfitError(
                    f"{name}, line {number} is not a JSON object. tabfit reads one object on each "
                    "line, or one array of objects."
                )
            yield record
