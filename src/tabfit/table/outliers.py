"""Finding the few targets that nothing explains, such as 93,553 typed for 93.553.

They stand apart from the tail of the other errors by more than that tail can account for. So a
heavy tail, whose largest values are far apart by nature, is left alone.
"""

import numpy as np
import pandas as pd

from tabfit.errors import counted
from tabfit.sampling import subsample
from tabfit.table.pilot import FITTED_ROWS, Pilot
from tabfit.table.table import Table, row_hashes

FEWEST_ROWS = 15
# With more distinct values than the first share of the rows, or more rows than the second, they
# are a kind of row and no slips.
MOST_VALUES, MOST_ROWS = 0.005, 0.02
# Between neighbouring errors, the least ratio, and the least multiple of the tail's usual spacing.
LEAST_GAP, LEAST_SPACINGS = 3.0, 7.0
# Where the usual error is this share of the usual target, as with claims, rare ones are far larger.
COST_NOISE, COST_GAP = 0.4, 100.0
NAMED_ROWS = 10


def find_outliers(table: Table, training: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Their positions. `training` and `test` are masks; test rows have no say on training rows."""
    if training.sum() < FEWEST_ROWS:
        return np.empty(0, dtype=int)
    pilot = Pilot.fit(table.take(subsample(np.flatnonzero(training), FITTED_ROWS)), table.schema)
    errors = np.abs(
        np.concatenate([pilot.residuals(rows) for rows in table.batches(pilot.columns)])
    )
    y = table.values(table.schema.target)

    # Where most targets are one value, such as no claim, the tail is that of the others.
    usual = np.median(y[training])
    judged = y != usual if np.mean(y[training] == usual) > 0.5 else np.ones(len(y), dtype=bool)
    spread = np.quantile(np.abs(y[training] - usual), 0.75)
    if not (judged & training).any():
        return np.empty(0, dtype=int)
    typical = [np.median(values[judged & training]) for values in (errors, y)]
    gap = (
        COST_GAP
        if 0 < COST_NOISE * typical[1] < typical[0] and np.mean(y[training] < 0) < MOST_ROWS
        else LEAST_GAP
    )
    found = np.empty(0, dtype=int)
    for part, evidence in ((training, judged & training), (test, judged & (training | test))):
        if part.any():
            limit = _limit(errors[evidence], y[evidence], gap)
            found = np.union1d(found, np.flatnonzero(judged & part & (errors > limit)))
    found = found[errors[found] > spread]
    return _unexplained(table, pilot, found, errors, y) if len(found) else found


def _limit(errors: np.ndarray, y: np.ndarray, gap: float) -> float:
    """The error above which rows stand apart; infinite if none does."""
    if len(errors) < FEWEST_ROWS:
        return np.inf
    most, tail = max(3, int(MOST_ROWS * len(errors))), int(np.clip(len(errors) // 10, 10, 100))
    top = np.argpartition(-errors, most + tail)[: most + tail + 1]
    top = top[np.argsort(-errors[top])]
    largest, logs = errors[top], np.log(errors[top].clip(min=1e-300))
    for count in np.flatnonzero(-np.diff(logs[: most + 1]) > np.log(gap))[::-1] + 1:
        if len(np.unique(y[top[:count]])) > max(5, MOST_VALUES * len(errors)):
            continue
        # Hill's (1975) estimate of the tail's index, from the errors below the gap.
        spacing = logs[count : count + tail].mean() - logs[count + tail]
        if logs[count - 1] - logs[count] > LEAST_SPACINGS * spacing:
            return float(largest[count])
    return np.inf


def _unexplained(
    table: Table, pilot: Pilot, found: np.ndarray, errors: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Less those with an input as extreme as their target, or a value that only such rows have."""
    kept = np.abs(pilot.residuals(table.take(found), is_clipped=False)) > 0.7 * errors[found]
    is_large = pd.Series(errors > errors[found].min() / LEAST_GAP)
    for column in table.schema.with_role("feature")[:200] if len(found) > 1 else ():
        values = row_hashes(table.columns(column.name))
        alike = np.isin(values, values[found])
        groups = is_large[alike].groupby(values[alike])
        # A row that was entered twice is no kind of row.
        targets = pd.Series(y[alike]).where(is_large[alike].to_numpy()).groupby(values[alike])
        kept &= ~((groups.mean() > 0.5) & (targets.nunique() > 1))[values[found]].to_numpy()
    return found[kept]


def outlier_warning(table: Table, found: np.ndarray) -> str:
    y = table.take(found[:NAMED_ROWS]).values[target := table.schema.target]
    named = ", ".join(f"{at + 1} ({value:,.10g})" for at, value in zip(found, y, strict=False))
    return (
        f"Left out {counted(len(found), 'row')} whose {target!r} is far from anything that the "
        f"other rows explain: data row {named}{', ...' * (len(found) > NAMED_ROWS)}. Correct "
        "the table or, if the values are real, set split.drop_outliers=false."
    )
