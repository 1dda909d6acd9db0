import numpy as np
import pandas as pd
import pytest
from helpers import dataset, houses, prepared, settings

from tabfit.evaluation.diagnostics import Diagnostics
from tabfit.evaluation.importance import importance
from tabfit.features.dataset import featurize
from tabfit.training.fit import fit
from tabfit.workflow.trials import train_trials


@pytest.mark.parametrize("width", [20, 1100])
def test_importance_finds_the_columns_that_matter(width):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(2500, width))).add_prefix("c")
    table = prepared(x.assign(price=4 * x["c17"] + 2 * x["c3"] + x[f"c{width - 1}"]))
    data = featurize(table, settings())
    predictor = fit(data, settings("model=linear")).predictor
    rises = importance(Diagnostics.of(predictor, data, table.table))
    assert list(rises)[:3] == ["c17", "c3", f"c{width - 1}"]
    assert rises["c17"] == pytest.approx(4 * 2**0.5, rel=0.15)


def test_the_errors_range_stays_above_zero_with_one_wild_row():
    frame = houses(500)
    frame.loc[dataset(frame).test_rows[0], "price"] += 20_000
    (trained,) = train_trials(dataset(frame), [settings("model=linear")])
    low, rmse, high = (trained.outcome.metrics[f"test_rmse{end}"] for end in ("_low", "", "_high"))
    assert 0 < low < rmse < 2 * rmse < high
