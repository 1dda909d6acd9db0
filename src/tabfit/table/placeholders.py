"""Noticing a number, like -999, that stands for "missing"."""

import numpy as np

from tabfit.errors import listing
from tabfit.reading.rows import Rows
from tabfit.reading.schema import Schema


def placeholder_notes(rows: Rows, schema: Schema) -> list[str]:
    suspects: dict[float, list[str]] = {}
    for column in schema.with_role("target", "feature"):
        values = rows.values[column.name] if column.kind == "number" else np.empty(0)
        values = values[~np.isnan(values)]
        for extreme in {values.min(), values.max()} if len(values) else ():
            if _is_round(extreme) and _is_frequent_and_apart(extreme, values):
                suspects.setdefault(extreme, []).append(column.name)
    return [
        f"{value:.0f} looks like a code for missing in {listing(names, 3)}. "
        f"If it is, set data.missing=[{value:.0f}]."
        for value, names in suspects.items()
    ]


def _is_round(value: float) -> bool:
    is_nines = set(f"{abs(value):.0f}") == {"9"} and abs(value) >= 99
    return not value % 1 and (is_nines or (value <= -100 and value % 100 == 0))


def _is_frequent_and_apart(extreme: float, values: np.ndarray) -> bool:
    rest = values[values != extreme]
    if not len(rest) or len(values) - len(rest) < max(3, 0.005 * len(values)):
        return False
    return bool(np.abs(rest - extreme).min() > 2 * rest.std() or extreme < 0 <= rest.min())
