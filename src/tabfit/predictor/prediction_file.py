"""Predicting a whole source into a file, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tabfit.errors import TabfitError, counted
from tabfit.files import replacing
from tabfit.formatting import cell_text
from tabfit.predictor.explain import explain
from tabfit.predictor.input_checks import Findings
from tabfit.predictor.parallel import in_parallel
from tabfit.predictor.predictor import Batch, Predictor
from tabfit.predictor.writers import WRITERS, Writer
from tabfit.reading.dates import date_text
from tabfit.reading.text import find_name, find_names, require_name, unused_name


class _Done(NamedTuple):
    """One batch, ready to be written."""

    encoded: Any
    findings: Findings
    scores: np.ndarray


class PredictionFile:
    """The input's rows with their predictions, and what there is to say about them."""

    def __init__(
        self,
        predictor: Predictor,
        level: float | None,
        explained: bool,
        kept: Sequence[str] | None = None,
    ) -> None:
        """`kept` names the input columns to copy, if not all."""
        self._kept = kept
        self._predictor, self._level, self._explained = predictor, predictor.level(level), explained
        if explained and not predictor.can_explain:
            raise TabfitError("--explain is for models that predict from one row's columns.")
        self._checks = predictor.input_checks()
        self._rows = 0
        self._scored = np.zeros(4)

    def write(self, batches: Iterator[Callable[[], Batch]], path: Path) -> None:
        if not (writer := WRITERS.get(path.suffix.lower())):
            raise TabfitError(f"The output must be a .csv or a .parquet file, not {path.name}.")
        with replacing(path.resolve()) as draft:
            done = in_parallel(partial(self._compute, writer), batches)
            writer.write(map(self._count, done), draft)
            if not self._rows:
                raise TabfitError("The input has no rows to predict.")

    def notes(self) -> list[str]:
        notes = self._checks.warnings()
        count, squared, absolute, covered = self._scored
        if count:
            coverage = f"; {covered / count:.0%} lie within their interval" if self._level else ""
            notes.append(
                f"Against {self._predictor.schema.target!r} in {counted(int(count), 'row')}: RMSE "
                f"{cell_text(np.sqrt(squared / count))}, MAE "
                f"{cell_text(absolute / count)}{coverage}."
            )
        return notes

    def _compute(self, writer: Writer, make: Callable[[], Batch]) -> _Done:
        predictor, batch = self._predictor, make()
        outputs = predictor.outputs(batch.matrix.x, self._level, batch.matrix.gaps)
        added = dict(zip(predictor.output_names, outputs, strict=True))
        if self._explained:
            base, contributions = explain(predictor, batch.matrix.x)
            added["contribution (typical row)"] = np.full(len(batch.rows), base)
            added |= {f"contribution: {name}": values for name, values in contributions.items()}
        return _Done(
            writer.encode(self._table(batch, added, writer.has_types)),
            self._checks.examine(batch.rows, batch.matrix),
            self._scores(batch.rows.values.get(predictor.schema.target), outputs),
        )

    def _count(self, done: _Done) -> Any:
        self._rows += done.findings.rows
        self._checks.add(done.findings)
        self._scored += done.scores
        return done.encoded

    def _table(self, batch: Batch, added: dict[str, np.ndarray], typed: bool) -> pa.Table:
        predictor = self._predictor
        cells = dict(batch.cells)
        if typed:
            numbers = (
                c.name for c in predictor.required if (c.kind, c.form) == ("number", "plain")
            )
            for fitted, name in find_names(numbers, list(cells)).items():
                cells[name] = pa.array(batch.rows.values[fitted], from_pandas=True)
        if self._kept is not None:
            cells = {name: cells[name] for name in _columns_named(self._kept, list(cells))}
        taken = {*cells, *added}
        names = [unused_name(name, taken, "_input") if name in added else name for name in cells]
        return pa.table([*cells.values(), *added.values()], names=[*names, *added])

    def _scores(self, y: np.ndarray | None, outputs: np.ndarray) -> np.ndarray:
        """The rows with a target, their squared and absolute errors, and those that are covered."""
        if y is None:
            return np.zeros(4)
        errors = np.abs(outputs[0] - y)[~np.isnan(y)]
        covered = np.count_nonzero((outputs[1] <= y) & (y <= outputs[2])) if self._level else 0
        return np.array([len(errors), np.square(errors).sum(), errors.sum(), covered])


def next_steps(predictor: Predictor) -> Batch:
    """For predicting without an input: the rows that follow a model's stored history."""
    rows = predictor.future_rows()
    cells = {name: pa.array(list(map(date_text, times))) for name, times in rows.values.items()}
    for name, levels in rows.levels.items():
        cells[name] = pa.array(
            map(predictor.schema.column(name).shown, levels.texts()), pa.string()
        )
        if predictor.schema.column(name).kind == "number":
            rows.values[name] = np.array([float(key or "nan") for key in levels.texts()])
    return Batch(cells, rows, predictor.transformer(rows)(rows))


def _columns_named(arguments: Sequence[str], columns: list[str]) -> Iterator[str]:
    """Each argument is one name, or else several with commas between them."""
    for argument in arguments:
        for name in [argument] if find_name(argument, columns) else argument.split(","):
            if name:
                yield require_name(name, columns, "--keep")
