import numpy as np
import pandas as pd
import pytest
from helpers import prepared, settings

from tabfit.evaluation.diagnostics import Diagnostics
from tabfit.evaluation.importance import importance
from tabfit.features.dataset import featurize
from tabfit.training.fit import fit


@pytest.mark.parametrize("width", [20, 1100])
def test_importance_finds_the_columns_that_matter(width):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(2500, width))).add_prefix("c")
    table = prepared(x.assign(price=4 * x["c17"] + 2 * x["c3"] + x[f"c{width - 1}"]))
    data = featurize(table, settings())
    predictor = fit(data, settings("model=linear")).predictor
    rises = importance(Diagnostics.of(predictor, data, table.table))
    assert list(rises)[:3] == ["c17", "c3", f"c{width - 1}"]
    assert rises["c17"] == pytest.approx(4 * 2**0.5, rel=0.15)
