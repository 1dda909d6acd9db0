"""Counts, costs, exposure and monotone effects."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import csv_frame, runs, settings
from scipy.optimize import lsq_linear
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

import tabfit
from tabfit import Regressor, TabfitError
from tabfit.objectives import Objective

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def policies(rows, seed=0):
    """With the true mean count, and a target for each loss."""
    random = np.random.default_rng(seed)
    x = pd.DataFrame({"age": random.uniform(18, 80, rows), "power": random.normal(size=rows)})
    x = x.assign(zone=random.choice(["a", "b"], rows), years=random.uniform(0.1, 3, rows))
    mean = x["years"] * np.exp(-1 + 0.5 * x["power"] + 20 / x["age"] - 0.6 * (x["zone"] == "b"))
    counts = random.poisson(mean)
    targets = {
        "poisson": counts,
        "tweedie": random.gamma(2 * counts, 300),
        "gamma": random.gamma(2, 500 * mean),
    }
    return x, mean.to_numpy(), targets


@pytest.mark.parametrize("loss", POWERS)
def test_the_deviance_is_scikit_learns_and_its_gradient_is_torchs(loss):
    y = policies(300)[2][loss] / 100
    objective = Objective.of(settings(f"model.loss={loss}"))
    raw = torch.linspace(-2, 2, 300, dtype=torch.float64, requires_grad=True)
    losses, means = objective.loss(raw, torch.tensor(y)), raw.detach().exp().numpy()
    expected = mean_tweedie_deviance(y, means, power=POWERS[loss])
    assert (losses.mean().item(), objective.metric(y, means)) == pytest.approx((expected, expected))
    (gradient,) = torch.autograd.grad(losses.sum(), raw)
    torch.testing.assert_close(objective.gradient(raw.detach(), torch.tensor(y)), gradient)


@pytest.mark.parametrize("alpha", [0, 0.05])
@pytest.mark.parametrize("loss", POWERS)
def test_the_linear_model_is_scikit_learns_glm(loss, alpha):
    x, _, targets = policies(1500)
    y, power, numbers = targets[loss], POWERS[loss], x[["age", "power"]]
    weight = x["years"] ** (2 - power)
    overrides = {"model.loss": loss, "data.exposure": "years", "model.adjust_predictions": False}
    overrides |= {"features.scaling": "none", "model.weight_decay": alpha * weight.sum()}
    found = Regressor("linear", overrides).fit(x.drop(columns="zone"), y).predict(x)
    oracle = TweedieRegressor(
        power=power, alpha=alpha, link="log", solver="newton-cholesky", tol=1e-9
    )
    expected = oracle.fit(numbers, y / x["years"], weight).predict(numbers) * x["years"]
    assert found == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("loss", POWERS)
def test_the_mlp_finds_the_mean_and_its_intervals_suit_the_target(loss):
    (x, _, targets), (fresh, mean, fresh_targets) = policies(5000), policies(10_000, seed=1)
    model = Regressor(overrides={"model.loss": loss, "data.exposure": "years"}).fit(
        x, targets[loss]
    )
    y, found = fresh_targets[loss], model.predict(fresh)
    best = mean_tweedie_deviance(y, mean * y.mean() / mean.mean(), power=POWERS[loss])
    assert mean_tweedie_deviance(y, found, power=POWERS[loss]) < 1.015 * best
    assert model.predict(x).sum() == pytest.approx(targets[loss].sum(), rel=0.02)
    assert model.predict(fresh.assign(years=fresh["years"] * 7)) == pytest.approx(
        7 * found, rel=1e-6
    )

    lower, upper = model.predict_interval(fresh).T
    for rows in np.array_split(np.argsort(mean), 4):
        assert 0.86 < np.mean(((lower <= y) & (y <= upper))[rows]) < 0.98
    assert (lower[mean < 1.5] == 0).all() if loss != "gamma" else (lower > 0).all()


def test_deviance_ranks_the_run_and_a_saved_model_takes_the_exposure(project, cli):
    x, _, targets = policies(1500)
    x.assign(price=targets["poisson"]).to_csv("houses.csv", index=False)
    out = cli("train", "model=linear", "model.loss=poisson", "data.exposure=years").out
    assert "Test Poisson deviance" in out
    assert "val_poisson_deviance" in cli("compare").out
    metrics = runs()[0].data.metrics
    errors = [
        metrics[f"{who}test_poisson_deviance"]
        for who in ("", "baseline_boosting_", "baseline_mean_")
    ]
    assert errors[0] < min(errors[1:]) <= max(errors[1:]) < 1.6 * errors[0]
    found = csv_frame(cli("predict", "houses.csv", "--model", "latest", "--explain").out)
    assert found.filter(like="contribution").sum(axis=1).to_numpy() == pytest.approx(
        found["prediction"]
    )
    assert tabfit.load("latest").predict(x[:1].assign(years=0)) == [0]
    with pytest.raises(TabfitError, match="exposure 'years' is blank or negative in 1 row"):
        tabfit.load("latest").predict(x[:1].assign(years=None))


@pytest.mark.parametrize(
    ("overrides", "y", "years", "message"),
    [
        (["model.loss=poisson"], -1, 1, "not negative, nor all zero; 1 are not, such as -1"),
        (["model.loss=gamma"], 0, 1, "needs targets that are positive"),
        (["data.exposure=years"], 1, 0, "'years' must be above zero, but is not in 1 row"),
        (["model.monotone={zone:up}"], 1, 1, "'zone' is no column of numbers"),
        (["model.monotone={aeg:up}"], 1, 1, "Did you mean 'age'"),
        (["model.loss=tweedie", "model.tweedie_power=3"], 1, 1, "less than 2"),
    ],
)
def test_what_cannot_be_is_named(overrides, y, years, message):
    x, _, targets = policies(100)
    x.loc[5, "years"], targets["gamma"][5] = years, y
    with pytest.raises(TabfitError, match=message):
        Regressor("linear", overrides).fit(x, targets["gamma"])


@pytest.mark.parametrize(
    "overrides",
    [[], ["model.loss=poisson"], ["model=plain_mlp", "model.epochs=10"], ["model=linear"]],
    ids=str,
)
def test_monotone_effects_hold_for_every_row_and_beyond_the_range(overrides):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(2000, 3)), columns=["up", "down", "free"])
    # The data pulls the other way in places.
    y = 20 + x["up"] * (2 + x["free"]) + 2 * np.sin(3 * x["up"]) + x["down"] ** 2 + 0.3 * x["down"]
    y += random.normal(0, 0.5, 2000)
    model = Regressor(overrides=[*overrides, "model.monotone={up:up,down:down}"]).fit(x, y)
    rows, grid = pd.concat([x[:20], 6 * x[20:40]]), np.linspace(-30, 30, 301)
    for name, sign in (("up", 1), ("down", -1)):
        varied = rows.loc[rows.index.repeat(len(grid))].assign(**{name: np.tile(grid, len(rows))})
        found = model.predict(varied).reshape(len(rows), -1)
        assert (sign * np.diff(found) >= -1e-6 * np.abs(found[:, 1:])).all()
    assert model.score(x, y) > (
        0.3 if "linear" in str(overrides) or "plain" in str(overrides) else 0.6
    )


def test_a_monotone_linear_model_is_the_constrained_optimum():
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 4)) @ random.normal(size=(4, 4))
    y = x @ [1, -0.5, 0.3, 2] + random.normal(size=500)
    overrides = {"model.monotone": {"0": "up", "1": "up", "2": "down"}, "split.by": "none"}
    bounds = ([0, 0, -np.inf, -np.inf, -np.inf], [np.inf, np.inf, 0, np.inf, np.inf])
    expected = lsq_linear(np.column_stack([x, np.ones(500)]), y, bounds).x
    slopes, intercept = Regressor("linear", overrides).fit(x, y).predictor_.coefficients()
    assert [*slopes.values(), intercept] == pytest.approx(expected, abs=1e-3)
