"""Which rows can be learnt from."""

import numpy as np

from tabfit.errors import TabfitError, counted
from tabfit.table.table import Table

# Among fewer rows, the last may well be the sum of the others by chance.
FEWEST_TOTALLED = 5


def usable_rows(table: Table) -> tuple[np.ndarray, list[str]]:
    target, weight = table.schema.target, table.schema.name_of("weight")
    y = table.columns(target).values[target]
    usable, notes = np.abs(y) < 1e30, []
    if not usable.all():
        notes.append(f"Left out {counted(int((~usable).sum()), 'row')} without a usable target.")
    if _ends_in_total(y[usable]):
        usable[np.flatnonzero(usable)[-1]] = False
        notes.append("Left out the last row: its target is the total of all the others.")
    if weight:
        weights = table.columns(weight).values[weight]
        if not (weights[usable] >= 0).all():
            raise TabfitError(f"The weights in {weight!r} must not be missing or negative.")
        if weightless := int((usable & (weights == 0)).sum()):
            notes.append(f"Left out {counted(weightless, 'row')} of weight 0.")
        usable &= weights > 0
    return usable, notes


def _ends_in_total(y: np.ndarray) -> bool:
    if len(y) <= FEWEST_TOTALLED or np.abs(y[:-1]).max() * 2 >= abs(y[-1]):
        return False
    return bool(np.isclose(y[:-1].sum(), y[-1], rtol=1e-3, atol=0))
