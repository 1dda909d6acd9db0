"""One of the two models that are compared, and a table as that model reads it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from mlflow.entities import Run

from tabfit.errors import TabfitError
from tabfit.evaluation.outcome import Outcome
from tabfit.evaluation.reference import Predicted
from tabfit.evaluation.row_record import RowRecord, hashed_columns
from tabfit.features.pipeline import Matrix
from tabfit.predictor.predictor import Predictor
from tabfit.predictor.storage import load_predictor
from tabfit.reading.parser import ColumnParser
from tabfit.reading.rows import Rows
from tabfit.reading.source import Source
from tabfit.reading.text import find_name
from tabfit.settings.schema import ReadingSettings
from tabfit.table.identity import content_hashes
from tabfit.tracking import tags
from tabfit.tracking.monitoring import reference_in
from tabfit.tracking.registry import ROWS, downloaded_model, load_outcome, read_artifact
from tabfit.tracking.store import Store


class Contender:
    """`as_scored` takes the fit from before the refit with the test rows, if the run has it."""

    def __init__(self, store: Store, run: Run, as_scored: bool = True) -> None:
        self._store, self.run, self.name, self.tags = store, run, run.info.run_name, run.data.tags
        self.is_refitted = self.tags.get(tags.REFITTED) == "true"
        scored_id = self.tags.get(tags.SCORED_MODEL) if as_scored else None
        self.saw_test_rows = self.is_refitted and not scored_id
        self._model_id = scored_id or self.tags[tags.MODEL]

    @cached_property
    def predictor(self) -> Predictor:
        with downloaded_model(self._store, f"models:/{self._model_id}") as folder:
            predictor = load_predictor(folder)
        return predictor.with_reference(predictor.spec.reference or reference_in(self.run))

    @cached_property
    def outcome(self) -> Outcome:
        return load_outcome(self._store, self.run)

    @cached_property
    def record(self) -> RowRecord | None:
        """A run of 0.1.0 has none."""
        if holder := self.tags.get(tags.ROWS):
            with suppress(TabfitError):
                return RowRecord.from_bytes(read_artifact(self._store, holder, ROWS))
        return None

    @cached_property
    def leak(self) -> list[str]:
        """The columns that give its target away. 0.1.0 named them only in a warning."""
        if tags.LEAK in self.tags:
            return json.loads(self.tags[tags.LEAK])
        found = re.search("can be computed from (.+) alone", self.tags.get(tags.WARNING, ""))
        return [name for name in self.predictor.input_names if found and repr(name) in found[1]]


class Files(NamedTuple):
    """The rows to compare on: the challenger's table with its test file, or one of the user's."""

    sources: list[Source]
    reading: ReadingSettings
    is_table: bool


class View:
    """A table through one model. It holds a hash of each row, and cells only when asked."""

    def __init__(self, predictor: Predictor, files: Files) -> None:
        self.predictor, schema = predictor, predictor.schema
        required = predictor.required
        required = required + [c for c in schema.with_role("target") if c not in required]
        optional = [
            column
            for column in (*predictor.optional, *schema.with_role("weight"))
            if column not in required
            if all(find_name(column.name, source.columns) for source in files.sources)
        ]
        self._parsers = [
            ColumnParser(source, schema, files.reading, required, optional)
            for source in files.sources
        ]
        self.names = hashed_columns(predictor.features, schema)
        hashes, usable, self._history = [], [], []
        for rows in self._batches():
            hashes.append(content_hashes(rows, self.names))
            usable.append(rows.can_be_scored(schema))
            self._history.append(rows.only(predictor.features.history_columns))
        self.hashes, self.is_usable = np.concatenate(hashes), np.concatenate(usable)

    def take(self, index: np.ndarray) -> Rows:
        """The rows at these ascending positions."""
        return Rows.pick(self._batches(), index)

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([rows.values[name] for rows in self._batches()])

    def predict(self, rows: Rows, origin: float | None = None) -> tuple[Predicted, Matrix]:
        """A forecast starts from `origin`, a time, and from every horizon after it."""
        predictor = self.predictor
        transform = predictor.features.transform
        if predictor.features.history_columns:
            transform = predictor.transformer(Rows.join(self._history), origin)  # type: ignore[assignment]
        matrix = transform(rows)
        predictions = predictor.outputs(matrix.x, None, matrix.gaps)[0]
        y = rows.values[predictor.schema.target]
        return Predicted(y, predictions, rows.weights(predictor.schema)), matrix

    def _batches(self) -> Iterator[Rows]:
        return (rows for parser in self._parsers for _, rows in parser.batches())
