"""Tables in memory: DataFrames, and whatever can be made one."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabfit.errors import TabfitError
from tabfit.reading.columnar import as_texts, simplified
from tabfit.reading.dates import looks_like_date
from tabfit.reading.json_rows import Records, column_of_key, json_numbers
from tabfit.reading.layout import checked_names
from tabfit.reading.limits import MAX_SPARSE_CELLS, batch_rows, check_limit
from tabfit.reading.schema import Kind
from tabfit.reading.source import Cells, Source, Wanted

NAME = "The table"
# Enough to outweigh what each batch costs, and few enough for every core to get some.
THREAD_ROWS = 25_000
STRING, QUICK_TO_ENCODE = pa.string(), (pa.LargeStringArray, pa.DictionaryArray)


def as_frame(X: Any) -> pd.DataFrame:
    """Any table in memory as a new DataFrame whose rows are numbered from 0.

    A dict of scalars is one row, as is a Series labelled by names. Dates in the index become a
    column. An array's columns stay a RangeIndex, which tells that they match by position.
    """
    if isinstance(X, pd.Series):
        is_row = X.index.inferred_type == "string" and not _holds_dates(X.index)
        X = [dict(X)] if is_row else X.to_frame()
    elif hasattr(X, "toarray"):  # SciPy's sparse matrices, one of which is also a Mapping.
        check_limit("cells", math.prod(X.shape), MAX_SPARSE_CELLS, "The sparse matrix")
        X = X.toarray()
    elif isinstance(X, Mapping) and all(map(pd.api.types.is_scalar, X.values())):
        X = [X]
    elif isinstance(X, list) and X and all(isinstance(row, Mapping) for row in X):
        names = column_of_key(X, NAME)
        X = [{names[key]: value for key, value in row.items()} for row in X]
    elif hasattr(X, "collect_schema") and hasattr(X, "collect"):  # A polars LazyFrame.
        X = X.collect()
    if (
        hasattr(X, "__arrow_c_stream__")
        and hasattr(X, "schema")
        and not isinstance(X, pd.DataFrame)
    ):
        X = pa.table(X).to_pandas(types_mapper=pd.ArrowDtype)
    try:
        frame = pd.DataFrame(X if isinstance(X, Iterable) else np.asarray(X))
    except (TypeError, ValueError) as error:
        raise TabfitError(f"A {type(X).__name__} like this one is not a table: {error}") from None
    return _with_dated_index(frame)


def _holds_dates(index: pd.Index) -> bool:
    if index.inferred_type == "string":
        return all(looks_like_date(label) and not label.isdecimal() for label in index[:20])
    return index.inferred_type in ("datetime64", "datetime", "date", "period")


def _with_dated_index(frame: pd.DataFrame) -> pd.DataFrame:
    """The dates of the index as a column, and the named levels beside them, such as a shop."""
    levels = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
    frame = frame.reset_index(drop=True)
    for level in levels if len(frame) and any(map(_holds_dates, levels)) else ():
        name = "date" if level.name is None and _holds_dates(level) else level.name
        if name is not None and name not in frame.columns:
            frame.insert(frame.shape[1], name, level)
    return frame


class Frame(Source):
    """A DataFrame, whose index is not read: see `as_frame`."""

    def __init__(self, frame: pd.DataFrame) -> None:
        super().__init__(NAME)
        self._frame = frame
        self.columns = checked_names(_labels(frame.columns), self.name)

    @property
    def declared_categories(self) -> frozenset[str]:  # type: ignore[override]
        kinds = zip(self.columns, self._frame.dtypes, strict=True)
        return frozenset(name for name, kind in kinds if _is_categorical(kind))

    def batches(self) -> Iterator[Cells]:
        for arrays in self._slices(batch_rows(len(self.columns))):
            yield {name: _array_cells(array) for name, array in arrays.items()}

    def pending_batches(self, kinds: Wanted) -> Iterator[Callable[[], Cells]]:
        def convert(arrays: dict[str, Any]) -> Cells:
            return {name: _array_cells(arrays[name], kind) for name, kind in kinds.items()}

        size = min(THREAD_ROWS, batch_rows(len(kinds)))
        return (partial(convert, arrays) for arrays in self._slices(size))

    def _slices(self, size: int) -> Iterator[dict[str, Any]]:
        arrays = dict(zip(self.columns, _column_arrays(self._frame), strict=True))
        if 0 < (count := len(self._frame)) <= size:
            yield arrays
            return
        for start in range(0, count, size):
            yield {name: array[start : start + size] for name, array in arrays.items()}


def as_source(X: Any, array_names: Callable[[int], list[str]]) -> Source:
    """A table to predict. `array_names` names the columns of an array, given their number."""
    if type(X) is dict and all(map(pd.api.types.is_scalar, X.values())):
        X = [X]
    # Making a DataFrame, even of a DataFrame, takes longer than predicting a row.
    if isinstance(X, list) and X and all(isinstance(row, dict) for row in X):
        return Records(NAME, lambda: X, _list_cells)
    if isinstance(X, pd.DataFrame):
        return Frame(X if X.index.dtype.kind in "iu" else as_frame(X))
    frame = as_frame(X)
    if isinstance(frame.columns, pd.RangeIndex):
        frame.columns = pd.Index(array_names(frame.shape[1]))
    return Frame(frame)


def _is_categorical(kind: object) -> bool:
    if isinstance(kind, pd.ArrowDtype):
        return pa.types.is_dictionary(kind.pyarrow_dtype)
    return isinstance(kind, pd.CategoricalDtype)


def _column_arrays(frame: pd.DataFrame) -> Iterable[Any]:
    # pandas has no public way to a column but through a Series, which takes ten times as long.
    if hasattr(frame, "_iter_column_arrays"):
        return frame._iter_column_arrays()
    return (_values(series) for _, series in frame.items())


def _values(series: pd.Series) -> Any:
    is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind not in "mM"
    return series.to_numpy() if is_plain else series.array


def _labels(columns: pd.Index) -> list[Any]:
    if getattr(columns.dtype, "storage", None) == "pyarrow":  # `tolist` goes by way of NumPy.
        return pa.array(columns.array).to_pylist()
    return columns.tolist()


def _list_cells(values: list[Any], wanted: Kind | None) -> Any:
    """As in a DataFrame that is made of them."""
    if all(type(value) is str for value in values):
        return pa.array(values, STRING)
    numbers = json_numbers(values)
    return _array_cells(_values(pd.Series(values)) if numbers is None else numbers, wanted)


def _array_cells(array: Any, wanted: Kind | None = None) -> Any:
    """Given the kind that is wanted, as `pending_batches` may have them."""
    kind = array.dtype
    if isinstance(kind, np.dtype) and kind.kind in "fiu":
        return array if wanted == "number" else pa.array(array)
    if isinstance(kind, pd.SparseDtype):
        return _array_cells(array.to_dense())
    if isinstance(kind, pd.PeriodDtype):
        array = array.start_time
    with suppress(pa.ArrowException, OverflowError, TypeError):
        cells = pa.array(array, from_pandas=True)
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
        if wanted == "category" and isinstance(cells, QUICK_TO_ENCODE):
            return cells
        # Arrow would move times of several zones into the first one's.
        is_zoned = isinstance(cells, pa.TimestampArray) and kind == np.dtype(object)
        times = array[pd.notna(array)] if is_zoned else ()
        if len({str(getattr(time, "tzinfo", "")) for time in times}) <= 1:
            return simplified(cells)
    series = pd.Series(array, dtype=object)
    return as_texts(series.where(series.notna(), None))
