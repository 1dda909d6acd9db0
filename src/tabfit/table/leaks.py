"""Finding columns that give the target away."""

import json

import numpy as np
import pandas as pd

from tabfit.errors import listing
from tabfit.reading.rows import Rows
from tabfit.reading.schema import Schema
from tabfit.sampling import subsample
from tabfit.settings.schema import Settings

UNEXPLAINED = 1e-4
MOST_COLUMNS = 4


def find_leak(rows: Rows, schema: Schema) -> list[str]:
    """A few columns whose sum, product or order reproduces the target on these rows."""
    rows = rows.take(subsample(np.arange(len(rows)), 3000))
    y = rows.values[schema.target]
    features = schema.with_role("feature")
    if len(y) < 20 or not y.std() or len(features) < 2:
        return []
    numbers = pd.DataFrame({c.name: rows.values[c.name] for c in features if c.kind != "category"})
    numbers = numbers.loc[:, (numbers.isna().mean() < 0.5) & (numbers.abs().max() < 1e30)]
    numbers = numbers.loc[:, numbers.std() > 0]
    target = pd.Series(y)
    if not numbers.empty:
        agreement = numbers.rank().corrwith(target.rank()).abs()
        if agreement.max() > 1 - UNEXPLAINED:
            return [str(agreement.idxmax())]
        if found := _linear_leak(numbers, y):
            return found
        positive = numbers.loc[:, numbers.min() > 0]
        if y.min() > 0 and (found := _linear_leak(np.log(positive), np.log(y))):
            return found
    for name in (column.name for column in features if column.kind == "category"):
        groups = target.groupby(rows.levels[name].codes)
        if (
            groups.ngroups < len(y) / 3
            and (y - groups.transform("mean")).var() < UNEXPLAINED * y.var()
        ):
            return [name]
    return []


def _linear_leak(numbers: pd.DataFrame, y: np.ndarray) -> list[str]:
    """Rank the columns by one regression on all, then see if the first few are enough."""
    x = ((numbers - numbers.mean()) / numbers.std()).to_numpy()
    if not x.size:
        return []
    filled = np.nan_to_num(x)
    near = np.argsort(-np.abs(filled.T @ (y - y.mean())))[: min(200, len(y) // 3)]
    weights = np.linalg.lstsq(filled[:, near], y - y.mean(), rcond=1e-7)[0]
    ranked = near[np.argsort(-np.abs(weights))]
    for count in range(1, min(MOST_COLUMNS, len(ranked)) + 1):
        chosen = np.column_stack([x[:, ranked[:count]], np.ones(len(y))])
        whole = ~np.isnan(chosen).any(axis=1)
        if whole.sum() >= 20:
            fitted = chosen[whole] @ np.linalg.lstsq(chosen[whole], y[whole])[0]
            if (y[whole] - fitted).var() < UNEXPLAINED * y[whole].var():
                return [str(name) for name in numbers.columns[np.sort(ranked[:count])]]
    return []


def leak_warning(leak: list[str], settings: Settings) -> str:
    drop = json.dumps([*settings.data.drop, *leak], ensure_ascii=False, separators=(",", ":"))
    return (
        f"The target can be computed from {listing(leak)} alone. Unless that is known before the "
        f"target is, these scores flatter the model: set data.drop={drop}."
    )
