"""`tabfit predict`."""

import shutil
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from tabfit.errors import TabfitError, suggestion
from tabfit.predictor.prediction_file import PredictionFile, next_steps
from tabfit.predictor.predictor import Batch
from tabfit.settings.data_files import FileSet
from tabfit.settings.project import project_folder
from tabfit.settings.protected import pipeline_files
from tabfit.settings.schema import ReadingSettings, validated
from tabfit.terminal import note
from tabfit.tracking.references import load


def predict(arguments: Namespace) -> None:
    if arguments.output:
        check_output(arguments.output, arguments.file, arguments.model)
    reading, predictor = reading_settings(arguments), load(arguments.model)
    note(f"Using {predictor.spec.label}.")
    predictions = PredictionFile(predictor, arguments.level, arguments.explain, arguments.keep)
    output, source = arguments.output, None
    if arguments.file is None:
        batches: Iterator[Callable[[], Batch]] = iter([partial(next_steps, predictor)])
    else:
        source = predictor.open(Path(arguments.file), reading)
        batches = predictor.pending_batches(source, reading, scored=True)

    if output and (output.is_file() or not output.exists()):
        predictions.write(batches, output)
    else:
        # Through a file, so that a bad row late in the input leaves no half answer in a pipe.
        with TemporaryDirectory() as folder:
            predictions.write(batches, whole := Path(folder, "predictions.csv"))
            with (
                whole.open("rb") as file,
                open(output or sys.stdout.fileno(), "wb", closefd=bool(output)) as sink,
            ):
                shutil.copyfileobj(file, sink)
    note(*(source.notes.values() if source else ()), *predictions.notes())


def check_output(output: Path, file: str | None, model: str | None) -> None:
    """Refuse to replace a file that this command or the project's pipeline reads."""
    if file and output.is_file() and Path(file).exists() and output.samefile(file):
        raise TabfitError("The output would replace the input. Give it another name.")
    # The output may be in another project than the one that the command runs in.
    projects = {project_folder(), project_folder(output.resolve().parent)}
    found = [pipeline_files(project, output.resolve().suffix == ".py") for project in projects]
    paths, tables = ([*chain(*lists)] for lists in zip(*found, strict=True))
    for path in [*tables, *([Path(file)] if file else [])]:
        if (files := FileSet.at(path)).pattern and files.would_hold(output):
            raise TabfitError(
                f"The output would be one of the files of {path}, which is read as one table. "
                "Give it another name."
            )
    # A new file may go into their folders, but not where a table is still to be pulled.
    places = [output, *output.resolve().parents] if output.is_file() else []
    for path in [*paths, *tables, *([Path(model)] if model else [])]:
        if path.resolve() == output.resolve() or (
            path.exists() and any(map(path.samefile, places))
        ):
            raise TabfitError(
                f"The output would replace {output}, which the pipeline or the model reads. "
                "Give it another name."
            )


def reading_settings(arguments: Namespace) -> ReadingSettings:
    if not arguments.settings:
        return ReadingSettings()
    from tabfit.settings.compose import assigned

    values = assigned(arguments.settings)
    known = [f"data.{name}" for name in ReadingSettings.model_fields]
    for key in values.keys() - known:
        raise TabfitError(f"`{arguments.command}` has no setting {key!r}. {suggestion(key, known)}")
    return validated(
        ReadingSettings,
        {key.removeprefix("data."): value for key, value in values.items()},
        "data.",
    )
