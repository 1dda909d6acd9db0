"""`tabfit inspect`."""

from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tabfit.errors import TabfitError, counted
from tabfit.formatting import cell_text
from tabfit.prepared import read_for_training
from tabfit.reading.folders import open_data
from tabfit.sampling import subsample
from tabfit.settings.compose import Composer, assigned
from tabfit.settings.data_files import with_paths
from tabfit.settings.project import data_file, project_folder
from tabfit.settings.schema import Settings
from tabfit.splitters import make_split
from tabfit.table.leaks import JUDGED_ROWS, find_leak, leak_warning
from tabfit.table.summary import Summary, summarise
from tabfit.table.table import Table
from tabfit.terminal import aligned, say

STATISTICS = ("min", "median", "max", "mean", "std", "levels", "commonest")
SHOWN_COLUMNS = 12


def inspect(arguments: Namespace) -> None:
    settings = _settings(arguments)
    with TemporaryDirectory() as folder:
        source = open_data(settings.data)
        table = read_for_training(source, settings, Path(folder, "rows.parquet"))
        notes = _training_notes(table, settings) if settings.data.target else []
        summary = summarise(table)
        summary.notes += notes
    if arguments.json:
        print(summary.model_dump_json(indent=1, ensure_ascii=True))
    else:
        say(_text(summary))


def _settings(arguments: Namespace) -> Settings:
    """The project's settings for the project's table; the defaults for any other."""
    composer, given = Composer(project_folder()), assigned(arguments.settings)
    if arguments.target:
        given["data.target"] = arguments.target
    settings = composer.resolve(given)
    if data_file(settings.data.path).resolve() != arguments.file.resolve():
        settings = composer.without_params().resolve({"data.target": None} | given)
        return with_paths(settings, arguments.file)
    return settings


def _training_notes(table: Table, settings: Settings) -> list[str]:
    try:
        split, fold, _ = make_split(table, settings)
    except TabfitError as error:
        return [str(error)]
    leak = find_leak(table.take(subsample(np.flatnonzero(fold >= 0), JUDGED_ROWS)), table.schema)
    return [*split.notes, split.description, *([leak_warning(leak, settings)] if leak else [])]


def _text(summary: Summary) -> str:
    def shown(value: float | str | None) -> str:
        return cell_text(value)[:24]

    statistics = [
        name for name in STATISTICS if any(name in column.statistics for column in summary.columns)
    ]
    columns = [["column", "role", "why", "missing", *statistics]]
    for column in summary.columns:
        figures = (column.missing, *map(column.statistics.get, statistics))
        columns.append([column.name, column.role, column.reason, *map(shown, figures)])
    parts = [
        f"{counted(summary.rows, 'row')} × {counted(len(summary.columns), 'column')}",
        aligned(columns),
    ]
    if summary.head:
        names = list(summary.head[0])[:SHOWN_COLUMNS]
        rows = ([shown(row[name]) for name in names] for row in summary.head)
        parts.append(f"First rows, as read:\n{aligned([names, *rows])}")
    return "\n\n".join([*parts, "\n".join(summary.notes)]).strip()
