"""Scoring a model on new rows with true values."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tabfit.errors import TabfitError, counted
from tabfit.evaluation import decay
from tabfit.evaluation.reference import BLOCK_ROWS, Predicted, built_in_metrics
from tabfit.evaluation.segments import Segment, segments, worst_segments
from tabfit.features.pipeline import Matrix
from tabfit.metrics import Metric, mae, rmse
from tabfit.predictor.parallel import in_parallel
from tabfit.predictor.predictor import Batch, Predictor
from tabfit.predictor.reference import Case, ErrorProfile
from tabfit.reading.parser import ColumnParser
from tabfit.reading.rows import Levels, Rows
from tabfit.reading.source import Source
from tabfit.records import Record
from tabfit.settings.schema import ReadingSettings

SAMPLE_ROWS, SEGMENTED_COLUMNS = 20_000, 60


class Comparison(Record):
    """The new rows of one case, beside the held-out ones."""

    case: Case
    rows: int
    error: float
    standard_error: float | None
    reference_part: str
    reference_error: float
    reference_standard_error: float | None
    reference_coverage: float | None
    has_larger_errors: bool
    has_shifted_total: bool


class Evaluation(Record):
    """As `tabfit evaluate --json` prints it."""

    decayed: bool | None
    """None if there is nothing to judge by."""
    file: str
    target: str
    model_run_id: str | None
    model_name: str | None
    rows: int
    metric: str
    metric_label: str
    error: float
    reference_error: float | None
    """Of the case with the most rows."""
    rmse: float
    mae: float
    bias: float
    """The mean of predicted minus actual."""
    mean_actual: float
    level: float | None
    coverage: float | None
    comparisons: list[Comparison]
    drifted: list[str]
    worst_segments: list[Segment]
    notes: list[str]
    run_id: str | None = None


class Sample(NamedTuple):
    rows: Rows
    predicted: Predicted


class _Collected:
    """The scored rows of a source: a few numbers for each, and the cells of a random sample."""

    def __init__(self, predictor: Predictor, columns: list[str]) -> None:
        self._predictor, self._columns = predictor, columns
        self.checks, self.count = predictor.input_checks(), 0
        self._parts: list[np.ndarray] = []
        self._random = np.random.default_rng(0)
        self.sample: list[Rows] = []
        self.places, self._priorities = np.empty(0, int), np.empty(0)

    def add(self, batch: Batch, outputs: np.ndarray, index: np.ndarray) -> None:
        if not len(index):
            return
        schema, rows, x = self._predictor.schema, batch.rows.take(index), batch.matrix.x[index]
        gaps = {origin: gap[index] for origin, gap in batch.matrix.gaps.items() if gap[index].any()}
        self.checks.observe(rows, Matrix(x, gaps))
        y, (predictions, *bounds) = rows.values[schema.target], outputs[:, index]
        is_covered = (bounds[0] <= y) & (y <= bounds[1]) if bounds else y * np.nan
        is_new = self._predictor.features.are_new_subjects(x)
        self._parts.append(np.array([y, predictions, rows.weights(schema), is_covered, is_new]))

        priorities = np.append(self._priorities, self._random.random(len(rows)))
        kept = np.sort(np.argsort(priorities)[:SAMPLE_ROWS])
        self.sample = [_compact(Rows.join([*self.sample, rows.only(self._columns)]).take(kept))]
        self.places = np.append(self.places, self.count + np.arange(len(rows)))[kept]
        self._priorities = priorities[kept]
        self.count += len(rows)

    def arrays(self) -> tuple[Predicted, np.ndarray, np.ndarray]:
        """The rows, which lie within their interval, and which are of new subjects."""
        y, predictions, weight, is_covered, is_new = np.concatenate(self._parts, axis=1)
        self._parts.clear()
        return Predicted(y, predictions, weight), is_covered, is_new > 0


def evaluate_source(
    predictor: Predictor,
    source: Source,
    reading: ReadingSettings,
    project_metric: Metric | None = None,
) -> tuple[Evaluation, Sample]:
    """A metric of the user's own is taken only from their project, never from a model's folder."""
    schema, features = predictor.schema, predictor.features
    notes: list[str] = []
    columns = list(dict.fromkeys([*features.series_columns, *features.required_columns]))
    columns = columns[:SEGMENTED_COLUMNS]
    collected = _collect(predictor, source, reading, columns, notes)
    found, is_covered, is_new = collected.arrays()

    metrics = built_in_metrics(predictor)
    metrics |= {project_metric.key: project_metric} if project_metric else {}
    profiles = predictor.spec.reference.profiles if predictor.spec.reference else []
    keys = [*(profile.metric for profile in profiles), predictor.blend.spec.objective.metric.key]
    metric = next(metrics[key] for key in keys if key in metrics)
    if metric.key != keys[0]:
        notes.append(f"Scored by {metric.label}: {keys[0]} is known only in the model's project.")
    if not np.isfinite(error := metric(*found)):
        raise TabfitError(
            f"The model's metric, {metric.label}, is not defined for {schema.target!r} in "
            f"{source.name}, which runs from {found.y.min():g} to {found.y.max():g}."
        )
    profiles = [profile for profile in profiles if profile.metric == metric.key]
    comparisons = sorted(
        compare_with_reference(predictor, profiles, found, is_new, metric), key=lambda c: -c.rows
    )
    if profiles and not comparisons:
        notes.append(f"It takes at least {BLOCK_ROWS} rows to judge.")
    verdicts = [c.has_larger_errors or c.has_shifted_total for c in comparisons]

    sample, level = Sample(collected.sample[0], found.take(collected.places)), predictor.level(None)
    evaluation = Evaluation(
        decayed=any(verdicts) if verdicts else None,
        file=source.name,
        target=schema.target,
        model_run_id=predictor.spec.run_id,
        model_name=predictor.spec.run_name,
        rows=collected.count,
        metric=metric.name,
        metric_label=metric.label,
        error=error,
        reference_error=comparisons[0].reference_error if comparisons else None,
        rmse=rmse(*found),
        mae=mae(*found),
        bias=np.average(found.residuals, weights=found.weight),
        mean_actual=np.average(found.y, weights=found.weight),
        level=level,
        coverage=np.average(is_covered, weights=found.weight) if level else None,
        comparisons=comparisons,
        drifted=collected.checks.drifted(),
        worst_segments=worst_segments(segments(*sample, schema, columns, metric)),
        notes=[*source.notes.values(), *notes, *collected.checks.warnings()],
    )
    return evaluation, sample


def _collect(
    predictor: Predictor,
    source: Source,
    reading: ReadingSettings,
    columns: list[str],
    notes: list[str],
) -> _Collected:
    """The rows with a target. For a model of the future, those after its table, if any."""
    schema, reference = predictor.schema, predictor.spec.reference
    time, end = (reference and reference.newest) or ("", 0)
    newer, older, total = _Collected(predictor, columns), _Collected(predictor, columns), 0

    def compute(make: Callable[[], Batch]) -> tuple[Batch, np.ndarray]:
        batch = make()
        return batch, predictor.outputs(batch.matrix.x, predictor.level(None), batch.matrix.gaps)

    batches = predictor.pending_batches(source, reading, scored=True)
    for batch, outputs in in_parallel(compute, batches):
        rows, total = batch.rows, total + len(batch.rows)
        if schema.target not in rows.values:  # As a required column, it gets its proper message.
            for _ in ColumnParser(source, schema, reading, schema.with_role("target")).batches():
                pass
        is_usable = rows.can_be_scored(schema)
        is_old = rows.values.get(time, np.full(len(rows), np.inf)) < end
        newer.add(batch, outputs, np.flatnonzero(is_usable & ~is_old))
        older.add(batch, outputs, np.flatnonzero(is_usable & is_old))
    if not newer.count + older.count:
        raise TabfitError(f"{source.name} has no row with a true value of {schema.target!r}.")
    if lacking := total - newer.count - older.count:
        needed = "a target or a weight" if schema.name_of("weight") else "a target"
        notes.append(f"Left out {counted(lacking, 'row')} without {needed}.")
    if older.count and newer.count:
        notes.append(f"Left out {counted(older.count, 'row')} no newer than the model's table.")
    elif older.count:
        notes.append("No row is newer than the model's table, so the model may have seen them all.")
    return newer if newer.count else older


def _compact(rows: Rows) -> Rows:
    """Without the keys that no row has, which in a column of ids grow with the file."""
    for name, levels in rows.levels.items():
        used, codes = np.unique(levels.codes, return_inverse=True)
        rows.levels[name] = Levels(codes, [levels.keys[code] for code in used])
    return rows


def compare_with_reference(
    predictor: Predictor,
    profiles: list[ErrorProfile],
    found: Predicted,
    is_new: np.ndarray,
    metric: Metric,
) -> Iterator[Comparison]:
    objective = predictor.blend.spec.objective
    has_total = objective.predicts_mean and objective.is_nonnegative
    for profile in profiles:
        new = found
        if profile.case != "all":
            new = found.take(np.flatnonzero(is_new == (profile.case == "new subjects")))
        if len(new.y) >= BLOCK_ROWS:
            yield Comparison(
                case=profile.case,
                rows=len(new.y),
                error=metric(*new),
                standard_error=new.standard_error(metric, np.arange(len(new.y))),
                reference_part=profile.part,
                reference_error=profile.error,
                reference_standard_error=profile.standard_error,
                reference_coverage=profile.coverage,
                has_larger_errors=decay.has_larger_errors(profile, new, metric),
                has_shifted_total=has_total and decay.has_shifted_total(profile, new),
            )
