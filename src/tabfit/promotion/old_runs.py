"""Working out the rows of a run that kept no record of them, as those of 0.1.0 did not."""

import re

import numpy as np

from tabfit.errors import TabfitError
from tabfit.evaluation.row_record import RowRecord, summaries
from tabfit.features.dataset import sampled
from tabfit.metrics import rmse
from tabfit.promotion.contender import Contender, View
from tabfit.splitters import TEST, Splitter
from tabfit.tracking import tags

CHECKED_ROWS = 1_000_000
LARGEST_RISE = 1.5


def presumed_record(model: Contender, view: View) -> RowRecord:
    """Its table is taken to be the start or the end of this one, where its errors fit.

    A wrong guess can only flatter the model. Test rows are named only if beyond doubt.
    """
    split, schema = model.tags.get(tags.SPLIT, ""), view.predictor.schema
    sizes = re.search(r"([\d,]+) rows train(?:, ([\d,]+) test)?", split)
    train, test = (int(n.replace(",", "")) for n in sizes.groups("0")) if sizes else (None, 0)
    rows = np.flatnonzero(view.is_usable)
    times = [name for name in schema.datetime_names if f"by time ({name})" in split]
    if by_time := bool(times) and times[0] in view.names:
        rows = rows[np.argsort(view.column(times[0])[rows], kind="stable")]
    count = len(rows) if train is None else train + test
    ends = (rows[:count],) if by_time else (rows[:count], rows[-count:])
    if (found := next((end for end in ends if _has_usual_error(model, view, end)), None)) is None:
        raise TabfitError(
            f"{model.name} kept no record of its rows, and the table neither starts nor ends with "
            "them. `--on FILE` compares on rows of yours."
        )
    rows = found
    is_test = np.zeros(len(rows), dtype=bool)
    if by_time:
        is_test[train:] = True
    elif 0 < test <= CHECKED_ROWS:
        is_test = _random_test_rows(model, view, rows)
    columns = summaries(view.take(sampled(np.sort(rows), schema)), view.names, schema)
    hashes = view.hashes[rows]
    return RowRecord(hashes[~is_test], hashes[is_test], hashes[:0], columns)


def _has_usual_error(model: Contender, view: View, rows: np.ndarray) -> bool:
    if not len(rows):
        return False
    found, _ = view.predict(view.take(sampled(np.sort(rows), view.predictor.schema)))
    usual = max(model.run.data.metrics.get(f"{part}_rmse", 0) for part in ("train", "val", "test"))
    return rmse(*found) <= LARGEST_RISE * usual


def _random_test_rows(model: Contender, view: View, rows: np.ndarray) -> np.ndarray:
    """Draw the split as 0.1.0 did. It is the run's if it gives the run's test error."""
    settings, splitter = model.outcome.settings.split, Splitter()
    for keys in (view.hashes[rows], rows):  # With and without keeping copies together.
        units = splitter.order(keys, settings.seed)
        is_test = splitter.divide(np.bincount(units), settings)[units] == TEST
        found, _ = view.predict(view.take(rows[is_test]))
        if np.isclose(rmse(*found), model.run.data.metrics["test_rmse"], rtol=1e-4, atol=0):
            return is_test
    return np.zeros(len(rows), dtype=bool)
