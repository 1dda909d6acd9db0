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

FEWEST_ROWS = 30
# More than this share of the rows are a kind of row, not slips.
MOST_SHARE = 0.005
# Between neighbouring errors, the least ratio, and the least multiple of the tail's usual spacing.
LEAST_GAP, LEAST_SPACINGS = 3.0, 9.0
NAMED_ROWS = 10


def find_outliers(table: Table, training: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Their positions. `training` and `test` are masks; test rows have no say on training rows."""
    if training.sum() < FEWEST_ROWS:
        return np.empty(0, dtype=int)
    pilot = Pilot.fit(table.take(subsample(np.flatnonzero(training), FITTED_ROWS)), table.schema)
    errors = np.abs(
        np.concatenate([pilot.residuals(rows) for rows in table.batches(pilot.columns)])
    )
    y = table.columns(table.schema.target).values[table.schema.target]

    # Where most targets are one value, such as no claim, the tail is that of the others.
    usual = np.median(y[training])
    judged = y != usual if np.mean(y[training] == usual) > 0.5 else np.ones(len(y), dtype=bool)
    spread = np.quantile(np.abs(y[training] - usual), 0.75)
    found = np.flatnonzero(judged & training & (errors > _limit(errors[judged & training])))
    if test.any():
        limit = _limit(errors[judged & (training | test)])
        found = np.union1d(found, np.flatnonzero(judged & test & (errors > limit)))
    found = found[errors[found] > spread]
    return _unexplained(table, pilot, found, errors) if len(found) else found


def _limit(errors: np.ndarray) -> float:
    """The error above which rows stand apart; infinite if none does."""
    if len(errors) < FEWEST_ROWS:
        return np.inf
    most, tail = max(3, int(MOST_SHARE * len(errors))), int(np.clip(len(errors) // 10, 10, 100))
    largest = -np.sort(np.partition(-errors, most + tail)[: most + tail + 1])
    logs = np.log(largest.clip(min=1e-300))
    for count in np.flatnonzero(-np.diff(logs[: most + 1]) > np.log(LEAST_GAP))[::-1] + 1:
        # Hill's (1975) estimate of the tail's index, from the errors below the gap.
        spacing = logs[count : count + tail].mean() - logs[count + tail]
        if logs[count - 1] - logs[count] > LEAST_SPACINGS * spacing:
            return float(largest[count])
    return np.inf


def _unexplained(table: Table, pilot: Pilot, found: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Less those with an input as extreme as their target, or a value that only such rows have."""
    kept = np.abs(pilot.residuals(table.take(found), is_clipped=False)) > 0.7 * errors[found]
    is_large = pd.Series(errors > errors[found].min() / LEAST_GAP)
    for column in table.schema.with_role("feature")[:200] if len(found) > 1 else ():
        values = row_hashes(table.columns(column.name))
        alike = np.isin(values, values[found])
        groups = is_large[alike].groupby(values[alike])
        kept &= ~((groups.mean() > 0.5) & (groups.sum() > 1))[values[found]].to_numpy()
    return found[kept]


def outlier_warning(table: Table, found: np.ndarray) -> str:
    y = table.take(found[:NAMED_ROWS]).values[target := table.schema.target]
    named = ", ".join(f"{at + 1} ({value:,.10g})" for at, value in zip(found, y, strict=False))
    return (
        f"Left out {counted(len(found), 'row')} whose {target!r} is far from anything that the "
        f"other rows explain: data row {named}{', ...' * (len(found) > NAMED_ROWS)}. Correct "
        "the table or, if the values are real, set split.drop_outliers=false."
    )
