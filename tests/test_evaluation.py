import numpy as np
import pandas as pd
import pytest
from helpers import dataset, houses, prepared, settings

from tabfit.evaluation.diagnostics import Diagnostics
from tabfit.evaluation.importance import importance
from tabfit.features.dataset import featurize
from tabfit.fitting.train import fit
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


def test_the_errors_range_is_claimed_only_for_light_tails():
    def claims(noise):
        frame = houses(1500).assign(price=lambda rows: rows["area"] + 50 * noise)
        (trained,) = train_trials(dataset(frame), [settings("model=linear")])
        return trained.outcome.metrics.get("test_rmse_low"), trained.outcome.metrics.get(
            "test_rmse_high"
        )

    randoms = [np.random.default_rng(seed) for seed in range(8)]
    assert sum(low < 50 < high for low, high in (claims(r.normal(size=1500)) for r in randoms)) >= 7
    assert {claims(random.pareto(1.5, 1500)) for random in randoms} == {(None, None)}
