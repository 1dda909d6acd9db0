"""Objectives, metrics and the optimizer, against torch and scikit-learn."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import dataset, houses, prepared, settings
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle
from sklearn.linear_model import QuantileRegressor
from torch.nn import functional

from tabfit import Regressor, TabfitError
from tabfit.evaluation.baselines import costly_baselines
from tabfit.fitting.calibration import LaplaceScale
from tabfit.metrics import METRICS
from tabfit.networks.mlp import MlpArchitecture
from tabfit.objectives import Objective, ranking_metric
from tabfit.sampling import weighted_quantile
from tabfit.training.optimizer import BatchedOptimizer, Rates, orthogonalise
from tabfit.training.schedule import lr_factors
from tabfit.workflow.trials import train_trials

RAW, TARGETS = torch.randn(2, 200, generator=torch.Generator().manual_seed(0))
TORCH_LOSSES = {
    "mse": lambda raw, y: functional.mse_loss(raw, y, reduction="none"),
    "absolute": lambda raw, y: functional.l1_loss(raw, y, reduction="none"),
    "huber": lambda raw, y: functional.huber_loss(raw, y, reduction="none", delta=0.7),
    "quantile": lambda raw, y: torch.maximum(0.8 * (y - raw), -0.2 * (y - raw)),
}


@pytest.mark.parametrize("loss", TORCH_LOSSES)
def test_each_loss_and_its_gradient_are_torchs(loss):
    chosen = settings(f"model.loss={loss}", "model.huber_delta=0.7", "model.quantile=0.8")
    objective, raw = Objective.of(chosen), RAW.clone().requires_grad_()
    expected = TORCH_LOSSES[loss](raw, TARGETS)
    torch.testing.assert_close(objective.loss(RAW, TARGETS), expected)
    torch.testing.assert_close(
        objective.gradient(RAW, TARGETS), torch.autograd.grad(expected.sum(), raw)[0]
    )
    assert objective.loss(RAW.numpy(), TARGETS.numpy()) == pytest.approx(
        expected.tolist(), abs=1e-6
    )


def test_the_laplace_gradient_is_torchs():
    raw, sizes = RAW.clone().requires_grad_(), TARGETS.abs()
    expected = -torch.distributions.Laplace(0, raw.exp()).log_prob(sizes).sum()
    torch.testing.assert_close(
        LaplaceScale().gradient(RAW, sizes), torch.autograd.grad(expected, raw)[0]
    )


@pytest.mark.parametrize("max_norm", [None, 0.5])
@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
def test_each_member_follows_torchs_optimizer(name, max_norm):
    data = dataset(houses())
    shape = MlpArchitecture(
        members=2, layers=[5], activation="tanh", residual=False, channels=0, knots=4
    )
    network, generator = shape.build(data.features), torch.Generator().manual_seed(0)
    learnt = {k: torch.randn(w.shape, generator=generator) for k, w in network.weights.items()}
    shared = [f"model.optimizer={name}", "model.schedule=constant", "model.warmup=0"]
    models = [
        settings(*shared, f"model.lr={lr}", f"model.weight_decay={lr * 10}").model
        for lr in (0.01, 0.03)
    ]
    start = deepcopy(learnt)
    optimizer = BatchedOptimizer(learnt, network.param_groups, models, steps=20, max_norm=max_norm)
    steps = [
        {k: torch.randn(w.shape, generator=generator) for k, w in start.items()} for _ in range(20)
    ]
    numbers = np.arange(1, 21)
    table = optimizer.rates(numbers, lr_factors(models[0], numbers[:, None], 20, 20))
    for gradients, rates in zip(steps, map(Rates, *table), strict=True):
        optimizer.update([gradients[key] for key in optimizer.learnt], rates)

    for member, model in enumerate(models):
        weights = {key: w[member].detach().clone().requires_grad_() for key, w in start.items()}
        groups = [
            {"params": [w], "weight_decay": model.weight_decay * key.startswith("weight")}
            for key, w in weights.items()
        ]
        kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name]
        reference = kind(groups, lr=model.lr)
        for gradients in steps:
            for key, weight in weights.items():
                weight.grad = gradients[key][member].clone()
            torch.nn.utils.clip_grad_norm_(weights.values(), max_norm or np.inf)
            reference.step()
        for key, weight in weights.items():
            torch.testing.assert_close(learnt[key][member], weight, atol=1e-4, rtol=1e-4)


def test_muon_moves_as_torchs_does():
    data, generator = dataset(houses()), torch.Generator().manual_seed(0)
    shape = MlpArchitecture(
        members=1, layers=[32], activation="relu", residual=False, channels=0, knots=4
    )
    network = shape.build(data.features)
    learnt = {name: torch.tensor(weight) for name, weight in network.weights.items()}
    model = settings("model.schedule=constant", "model.warmup=0", "model.weight_decay=0").model
    optimizer, weight = (
        BatchedOptimizer(learnt, network.param_groups, [model], 10),
        torch.zeros(6, 32, requires_grad=True),
    )
    reference = torch.optim.Muon([weight], model.lr, 0, 0.9, adjust_lr_fn="match_rms_adamw")
    for rates in map(Rates, *optimizer.rates(np.arange(1, 11), np.ones((10, 1)))):
        gradients = {
            k: torch.randn(w.shape, generator=generator) for k, w in network.weights.items()
        }
        optimizer.update([gradients[key] for key in optimizer.learnt], rates)
        weight.grad = gradients["weight_0"][0]
        reference.step()
    found = learnt["weight_0"][0]
    # The two approximate the same orthogonal matrix by other polynomials.
    assert functional.cosine_similarity(found.flatten(), weight.flatten(), dim=0) > 0.95
    assert (found.norm() / weight.norm()).item() == pytest.approx(1, abs=0.3)
    u, _, v = torch.linalg.svd(matrices := torch.randn(3, 40, 20, generator=generator), False)
    singular = (u.mT @ orthogonalise(matrices, torch.float32) @ v.mT).diagonal(dim1=1, dim2=2)
    assert ((singular > 0.6) & (singular < 3)).all()
    assert singular.median().item() == pytest.approx(1.1, abs=0.2)


def test_the_metrics_are_scikit_learns():
    y, predictions, weight = np.random.default_rng(0).uniform(1, 9, (3, 50))
    expected = {
        "rmse": oracle.root_mean_squared_error,
        "mse": oracle.mean_squared_error,
        "mae": oracle.mean_absolute_error,
        "rmsle": oracle.root_mean_squared_log_error,
        "mape": oracle.mean_absolute_percentage_error,
    }
    for name, metric in METRICS.items():
        assert metric(y, predictions, weight) == pytest.approx(
            expected[name](y, predictions, sample_weight=weight)
        )
    pinball = ranking_metric(settings("model.loss=quantile", "model.quantile=0.9"))
    assert pinball(y, predictions, weight) == pytest.approx(
        oracle.mean_pinball_loss(y, predictions, sample_weight=weight, alpha=0.9)
    )


@given(st.lists(st.tuples(st.floats(-1e6, 1e6), st.integers(1, 4)), min_size=1), st.floats(0, 1))
def test_a_weighted_quantile_is_that_of_repeated_values(pairs, level):
    values, counts = map(np.array, zip(*pairs, strict=True))
    expected = np.quantile(values.repeat(counts), level)
    assert weighted_quantile(values, level, counts) == pytest.approx(expected, abs=1e-6)


def test_the_blend_and_the_baselines_follow_a_quantile_loss():
    frame, overrides = houses(1500), ["model.loss=quantile", "model.quantile=0.9"]
    data, chosen = dataset(frame), settings(*overrides)
    (trained,) = train_trials(data, [chosen])
    metrics = trained.outcome.metrics | costly_baselines(data, prepared(frame).table, chosen)
    x, y = pd.get_dummies(frame.drop(columns="price")), frame["price"]
    train, test = data.train_rows, data.test_rows

    def pinball(predictions):
        return oracle.mean_pinball_loss(y[test], predictions, alpha=0.9)

    linear = (
        QuantileRegressor(quantile=0.9, alpha=0).fit(x.iloc[train], y[train]).predict(x.iloc[test])
    )
    assert trained.outcome.metric == "pinball"
    assert metrics["baseline_linear_test_pinball"] == pytest.approx(pinball(linear), rel=0.05)
    assert metrics["baseline_mean_test_pinball"] == pytest.approx(
        pinball([y[train].quantile(0.9)] * len(test))
    )
    assert metrics["linear_share"] > 0.3  # The table is linear.
    assert metrics["test_pinball"] < 1.1 * pinball(linear)
    assert metrics["baseline_boosting_test_pinball"] < 0.4 * metrics["baseline_boosting_test_mae"]


def test_a_metric_that_the_target_rules_out_is_refused():
    x, y = houses()[["area"]], np.arange(240) % 7
    for metric, message in (("mape", "has zeros"), ("rmsel", "Did you mean 'rmse'")):
        with pytest.raises(TabfitError, match=message):
            Regressor("linear", [f"metric={metric}"]).fit(x, y)


@pytest.mark.parametrize("zeros", [0, 0.2])
@pytest.mark.parametrize("log_target", [False, True])
def test_a_heavy_tail_keeps_its_total_and_its_coverage(log_target, zeros):
    random = np.random.default_rng(0)
    x = random.normal(size=(12_000, 2))
    y = np.exp(5 + 0.5 * x[:, 0] + random.normal(0, 1.5, 12_000)) * (random.random(12_000) >= zeros)
    model = Regressor(overrides={"features.log_target": log_target}).fit(x[:4000], y[:4000])
    assert model.predict(x[:4000]).sum() == pytest.approx(y[:4000].sum(), rel=0.01)
    lower, upper = model.predict_interval(x[4000:]).T
    assert 0.87 < np.mean((lower <= y[4000:]) & (y[4000:] <= upper)) < 0.96
    assert not model.notes_


def test_rmsle_is_not_spoilt_by_matching_the_total():
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 1))
    y = np.exp(5 + x[:, 0] + random.normal(0, 1.5, 2000))
    found = Regressor("linear", ["features.log_target=true", "metric=rmsle"]).fit(x, y).predict(x)
    assert oracle.root_mean_squared_log_error(y, found) == pytest.approx(1.5, abs=0.1)


@pytest.mark.parametrize("scaling", ["robust", "standard", "quantile"])
def test_a_weight_of_two_is_a_repeated_row(scaling):
    frame, weight = houses(), np.random.default_rng(0).integers(1, 4, 240)
    x, y = frame.drop(columns="price"), frame["price"] ** 4 / 1e12
    overrides = ["split.by=none", "model.weight_decay=30", "features.log_target=true"]
    model = Regressor("linear", [*overrides, f"features.scaling={scaling}"])
    weighted = model.fit(x, y, weight).predict(x)
    repeated = model.fit(x.loc[x.index.repeat(weight)], y.repeat(weight)).predict(x)
    assert weighted == pytest.approx(repeated, rel=1e-4)


def test_weights_count_in_target_encoding_and_in_intervals():
    random = np.random.default_rng(0)
    shop, is_trusted = random.integers(100, size=6000), random.random(6000) < 0.3
    truth = random.normal(size=100)[shop]
    y = np.where(is_trusted, truth + random.normal(0, 0.05, 6000), random.normal(0, 3, 6000))
    x = pd.DataFrame({"shop": [f"s{number}" for number in shop]})
    model = Regressor("linear").fit(x, y, np.where(is_trusted, 10_000, 1))
    assert model.score(x, truth) > 0.98
    assert np.diff(model.predict_interval(x)).mean() < 0.5


def test_a_category_of_many_levels_is_calibrated_out_of_fold():
    random = np.random.default_rng(0)
    shop = random.integers(2000, size=30_000)
    x = pd.DataFrame({"shop": [f"s{number}" for number in shop], "a": random.normal(size=30_000)})
    y = random.normal(size=2000)[shop] + x["a"] + random.normal(size=30_000)
    lower, upper = Regressor().fit(x[:20_000], y[:20_000]).predict_interval(x[20_000:]).T
    assert 0.893 < np.mean((lower <= y[20_000:]) & (y[20_000:] <= upper)) < 0.925


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_a_target_that_was_never_negative_is_never_predicted_so(model):
    x = np.random.default_rng(0).normal(size=(300, 1))
    y = np.maximum(x[:, 0], 0) ** 2
    overrides = ["split.by=none", "model.effort=0.2"]
    assert Regressor(model, overrides).fit(x, y).predict(x).min() >= 0
    assert (
        Regressor(model, [*overrides, "model.adjust_predictions=false"]).fit(x, y).predict(x).min()
        < 0
    )
