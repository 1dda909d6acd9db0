"""A second model for new subjects, validated on whole subjects that it never saw."""

from dataclasses import replace

import numpy as np

from tabfit.features.dataset import BY_SUBJECT, Dataset
from tabfit.fitting.blending import Validated
from tabfit.metrics import Metric
from tabfit.settings.schema import Settings

# Where new subjects' error is not this many times that of known ones, one model serves both.
LEAST_RATIO = 1.03
# In validation, a member knows a subject from this many rows.
KNOWN_FROM_ROWS = 3
FEWEST_ROWS = FEWEST_SUBJECTS = 30


def as_new_subjects(dataset: Dataset, settings: Settings) -> Dataset:
    """The training rows as those of new subjects arrive: their id unknown, in folds of subjects."""
    features = dataset.features
    assert features.subjects is not None
    id_column, typical = features.subjects.id_column, features.typical_row()
    columns = [at for at, origin in enumerate(features.origins) if origin == id_column]
    # What was learnt from other subjects, such as from a code's prefix, holds for a new one too.
    replaced = {at: dataset.arrays[BY_SUBJECT][:, n] for n, at in enumerate(features.cross_fitted)}
    columns = [at for at in columns if at not in replaced]
    masked = {at: float(typical[at]) for at in [*columns, features.new_subject_column]}
    grouped = dataset.with_folds_by(dataset.subject, settings.split.folds, settings.split.seed)
    return replace(grouped, masked={**dataset.masked, **masked}, replaced=replaced)


def needs_second_model(main: Validated, new: Validated, metric: Metric) -> bool:
    known = of_known_subjects(main)
    as_if_new = new.only(np.isin(new.rows, known.rows))
    return as_if_new.score(metric) > LEAST_RATIO * known.score(metric)


def for_new_subjects(main: Validated, second: Validated, metric: Metric) -> Validated:
    """The second model, unless the main one does better on subjects that its members never saw.

    Columns can look like a subject's mark and still say much about a new one.
    """
    unseen = main.only(_rows_trained_on(main) == 0)
    if len(np.unique(main.dataset.subject[unseen.rows])) < FEWEST_SUBJECTS:
        return second
    is_better = unseen.score(metric) < second.only(np.isin(second.rows, unseen.rows)).score(metric)
    return unseen if is_better else second


def of_known_subjects(main: Validated) -> Validated:
    """With only the validation rows that are like those which it will be asked about."""
    is_known = _are_known(main)
    return main.only(is_known) if is_known.sum() >= FEWEST_ROWS else main


def by_case(
    main: Validated, known: Validated, new: Validated, metric: Metric
) -> tuple[np.ndarray, np.ndarray, dict[str, float]]:
    """The validation rows, each predicted by the model for its case, and each case's error."""
    is_known = _are_known(main)
    scored = main._replace(blend=new.blend) if new.dataset is main.dataset else new
    others = scored.only(np.isin(scored.rows, main.rows[~is_known]))
    errors = {f"val_new_subjects_{metric.name}": new.score(metric)}
    if is_known.sum() >= FEWEST_ROWS:
        errors[f"val_known_subjects_{metric.name}"] = known.score(metric)
    known = main.only(is_known)._replace(blend=known.blend)
    rows = np.concatenate([known.rows, others.rows])
    predictions = np.concatenate([known.predictions, others.predictions])
    return np.sort(rows), predictions[np.argsort(rows)], errors


def _are_known(main: Validated) -> np.ndarray:
    """For each validation row: its subject is stored, and its member had trained on that one."""
    is_stored = main.dataset.take_column(main.rows, main.dataset.features.new_subject_column) < 0.5
    return is_stored & (_rows_trained_on(main) >= KNOWN_FROM_ROWS)


def _rows_trained_on(main: Validated) -> np.ndarray:
    """For each validation row, how many rows of its subject its member had trained on."""
    dataset, counts = main.dataset, np.zeros(len(main.rows), dtype=int)
    for fold in dataset.split.cross_validation():
        trained_on = dataset.subject[dataset.rows_in(fold.train)]
        by_subject = np.bincount(trained_on, minlength=dataset.subject.max() + 1)
        scored = dataset.fold[main.rows] == fold.validation
        counts[scored] = by_subject[dataset.subject[main.rows[scored]]]
    return counts
