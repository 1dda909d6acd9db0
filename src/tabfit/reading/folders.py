"""Opening a path as one table, whether it names a file, a folder or a glob."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from tabfit.errors import TabfitError, counted, listing
from tabfit.reading.columnar import as_texts
from tabfit.reading.formats import naming_damage, open_file
from tabfit.reading.layout import Expected
from tabfit.reading.limits import batch_rows
from tabfit.reading.source import Cells, Source
from tabfit.reading.text import find_name, find_names
from tabfit.settings.data_files import FileSet, files_for_test, training_files
from tabfit.settings.project import data_file
from tabfit.settings.schema import DataSettings, ReadingSettings

HIVE_BLANK = "__HIVE_DEFAULT_PARTITION__"


def open_table(
    path: Path, reading: ReadingSettings, expected: Expected, files: Sequence[Path] = ()
) -> Source:
    """The table at a path, from all of its files unless `files` names some."""
    found = FileSet.at(path)
    if found.pattern is None:
        return open_file(path, reading, expected)
    return Folder(str(path), found.base, files or found.files(), reading, expected)


def open_data(data: DataSettings) -> Source:
    """The table of `data.path`."""
    return open_table(data_file(data.path), data, {}, training_files(data))


def open_test(data: DataSettings, expected: Expected) -> Source:
    """The table of `data.test_path`, which may have been saved another way than `data.path`.

    What the files show comes first, and then the settings that describe `data.path`.
    """
    assert data.test_path is not None
    path, files = data_file(data.test_path), files_for_test(data)
    plain = ReadingSettings(columns=data.columns)
    readings: list[ReadingSettings] = [plain, data]
    if data.encoding:  # Such text is hardly ever valid UTF-8, but would pass for Windows-1252.
        readings = [plain.model_copy(update={"encoding": "utf-8"}), data, plain]
    for reading in readings:
        with suppress(TabfitError), naming_damage(str(path)):
            source = open_table(path, reading, expected, files)
            for _ in source.batches() if data.encoding else ():
                pass
            if len(find_names(expected, source.columns)) == len(expected):
                return source
    return open_table(path, plain, expected, files)


class Part(Source):
    """One file of a folder, under the folder's column names.

    Folders named like `year=2031`, as Hive and Spark write them, add a column.
    """

    def __init__(self, source: Source, folders: Sequence[str], like: Source | None) -> None:
        super().__init__(source.name)
        self._source, self.notes = source, source.notes
        self.separator, self.stores_shares = source.separator, source.stores_shares
        pairs = (map(unquote, name.split("=", 1)) for name in folders if "=" in name[1:])
        self._constants = {
            name: "" if value == HIVE_BLANK else value
            for name, value in pairs
            if not find_name(name, source.columns)
        }
        present = [*source.columns, *self._constants]
        self.columns = like.columns if like else present
        self._names = find_names(self.columns, present)
        if surplus := sorted(set(present) - set(self._names.values())):
            self.notes["surplus"] = f"Skipped {listing(surplus, 5)}, which the first file lacks."
        if like and (lacking := [name for name in self.columns if name not in self._names]):
            raise TabfitError(
                f"{self.name} lacks {listing(lacking, 5)}, unlike {like.name}. The files of one "
                "table need the same columns; a glob such as 'sales/*.csv' picks some."
            )
        declared = source.declared_categories
        self.declared_categories = frozenset(n for n, at in self._names.items() if at in declared)

    def batches(self) -> Iterator[Cells]:
        with naming_damage(self.name):
            for cells in self._source.batches():
                count = len(next(iter(cells.values())))
                cells |= {name: pa.repeat(value, count) for name, value in self._constants.items()}
                yield {name: cells[self._names[name]] for name in self.columns}

    def numbered_cells(self, column: str) -> Iterator[tuple[str, object]]:
        name = self._names[column]
        return iter(()) if name in self._constants else self._source.numbered_cells(name)


class Folder(Source):
    """Files with the same columns, in any order and format. Each has its own conventions."""

    def __init__(
        self,
        name: str,
        base: Path,
        files: Sequence[Path],
        reading: ReadingSettings,
        expected: Expected,
    ) -> None:
        self._parts: list[Source] = []
        super().__init__(name)
        for file in files:
            if file.is_file() and not file.stat().st_size:  # Spark writes such parts.
                continue
            first = self._parts[0] if self._parts else None
            source = open_file(file, reading, expected)
            self._parts.append(Part(source, file.relative_to(base).parts[:-1], first))
            self.least_rows += source.least_rows
        if not self._parts:
            raise TabfitError(f"{name} is empty.")
        first = self._parts[0]
        self.columns, self.separator = first.columns, first.separator
        self.declared_categories = first.declared_categories
        self.notes["files"] = f"Read {counted(len(self._parts), 'file')} of {name}."

    @property
    def parts(self) -> list[Source]:
        return self._parts

    def batches(self) -> Iterator[Cells]:
        """Small files are joined, so that no column is judged by a handful of rows."""
        gathered: list[Cells] = []
        rows = 0
        for cells in (cells for part in self._parts for cells in part.batches()):
            gathered.append(cells)
            if (rows := rows + len(cells[self.columns[0]])) >= batch_rows(len(self.columns)) // 4:
                yield self._joined(gathered)
                gathered, rows = [], 0
        if gathered:
            yield self._joined(gathered)

    def _joined(self, batches: list[Cells]) -> Cells:
        return {name: _concatenated([cells[name] for cells in batches]) for name in self.columns}


def _concatenated(arrays: list[pa.Array]) -> pa.Array:
    """As text, where the files' types differ."""
    if len({array.type for array in arrays}) > 1:
        arrays = [a if a.type == pa.string() else as_texts(a.to_pylist()) for a in arrays]
    return pa.concat_arrays(arrays)
