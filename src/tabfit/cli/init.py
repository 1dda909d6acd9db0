"""`tabfit init`."""

import shlex
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from tabfit.cli.new_project import check_folder, make_project
from tabfit.errors import counted
from tabfit.features.dataset import featurize
from tabfit.prepared import prepare
from tabfit.reading.formats import open_file
from tabfit.reading.schema import Schema
from tabfit.settings.compose import Composer, assigned
from tabfit.settings.naming import changed_settings
from tabfit.settings.project import PARAMS
from tabfit.terminal import say

LISTED_COLUMNS = 10


def init(arguments: Namespace) -> None:
    folder, data = arguments.folder, arguments.data
    check_folder(folder, data)
    composer = Composer(None)
    values = assigned(arguments.settings) | {
        "data.path": f"data/{data.name}",
        "data.target": arguments.target,
    }
    settings = composer.resolve(values)
    # The table is tried first, so that a mistake leaves no half-made project.
    with TemporaryDirectory() as temporary:
        prepared = prepare(open_file(data, settings.data), settings, Path(temporary))
        warnings = featurize(prepared, settings, Path(temporary)).metadata.warnings
    schema = prepared.table.schema
    values = changed_settings(settings, composer) | {
        "data.path": settings.data.path,
        "data.target": schema.target,
    }

    make_project(folder, data, values, schema)
    say(
        f"Made {folder}, with a copy of the table in {settings.data.path}: "
        f"{counted(prepared.table.count, 'row')}, "
        f"{counted(len(schema.with_role('feature')), 'column')} to predict {schema.target!r} from.",
        *_left_out(schema),
        *prepared.notes,
        prepared.split.description,
        *(f"Warning: {warning}" for warning in warnings),
        f"Next: cd {shlex.quote(str(folder))} && dvc repro   (settings are in {PARAMS})",
    )


def _left_out(schema: Schema) -> list[str]:
    names = [f"{column.name} ({column.reason})" for column in schema.with_role("left out")]
    more = ", ..." if len(names) > LISTED_COLUMNS else ""
    return [f"Left out: {', '.join(names[:LISTED_COLUMNS])}{more}."] if names else []
