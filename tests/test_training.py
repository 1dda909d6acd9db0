import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, dataset, houses, prepared, settings
from sklearn.linear_model import QuantileRegressor, Ridge

from tabfit import Regressor, TabfitError
from tabfit.features.dataset import featurize
from tabfit.fitting.train import Diverged, fit, fit_trials
from tabfit.training.callbacks import Monitors
from tabfit.workflow.trials import train_trials


def predictions(*overrides, frame=None):
    data = dataset(houses() if frame is None else frame, *overrides)
    return fit(data, settings(*overrides)).predictor.outputs(data.x)[0]


@pytest.mark.parametrize(("penalty", "further_columns"), [("null", 0), (30, 0), (30, 300)])
def test_the_linear_model_is_the_ridge_optimum(penalty, further_columns):
    further = pd.DataFrame(np.random.default_rng(0).normal(size=(240, further_columns)))
    frame = houses().assign(w=np.arange(240) % 3 + 0.5).join(further.add_prefix("c"))
    overrides = ["model=linear", f"model.weight_decay={penalty}", "data.weight=w"]
    data = dataset(frame, *overrides)
    result, train = fit(data, settings(*overrides)), data.train_rows
    x = result.predictor.network.encoder.forward(data.x).astype(float)
    oracle = Ridge(result.facts["ridge_penalty"]).fit(
        x[train], data.y[train], data.weight[train] / data.weight[train].mean()
    )
    assert result.predictor.outputs(data.x)[0] == pytest.approx(oracle.predict(x), rel=1e-5)
    chosen = result.facts["ridge_penalty"]
    assert chosen == 30 if penalty == 30 else chosen < 1


def test_coefficients_are_in_the_datas_units():
    frame = houses()
    model = Regressor("linear").fit(frame.drop(columns="price"), frame["price"])
    slopes, intercept = model.predictor_.coefficients()
    zone = np.array([slopes[f"zone = {item}"] for item in frame["zone"]])
    by_hand = intercept + slopes["area"] * frame["area"] + slopes["beds"] * frame["beds"] + zone
    assert model.predict(frame) == pytest.approx(by_hand, rel=1e-5)
    assert slopes["area"] == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_a_trend_is_followed_beyond_the_training_range(model):
    dates = pd.DataFrame({"date": pd.date_range("2030-01-01", periods=300)})
    y = 5 + 0.5 * np.arange(300) + np.random.default_rng(0).normal(size=300)
    assert Regressor(model).fit(dates[:200], y[:200]).predict(dates[-1:])[0] == pytest.approx(
        154.5, abs=3
    )


def test_linear_quantile_loss_reaches_its_optimum():
    frame = houses()
    model = Regressor("linear", ["model.loss=quantile", "model.quantile=0.8", "split.by=none"]).fit(
        frame[["area"]], frame["price"]
    )
    oracle = QuantileRegressor(quantile=0.8, alpha=0).fit(frame[["area"]], frame["price"])
    assert model.predict(frame) == pytest.approx(oracle.predict(frame[["area"]]), rel=0.003)


def test_the_mlp_takes_quantile_loss_and_weights():
    frame = houses(1000)
    x, y = frame[["area"]], frame["price"]
    high = Regressor(overrides=["model.loss=quantile", "model.quantile=0.9"]).fit(x, y).predict(x)
    assert np.mean(y < high) == pytest.approx(0.9, abs=0.04)
    weighted = (
        Regressor().fit(x, y, sample_weight=np.where(frame["zone"] == "NA", 1000, 1)).predict(x)
    )
    assert np.mean((weighted - y)[frame["zone"] == "NA"]) == pytest.approx(0, abs=40)


OPTIONS = """
    seed=1 model.lr=0.05 model.weight_decay=2 model.noise_decay=20 model.dropout=0.2
    model.loss=absolute model.loss=huber model.optimizer=sgd model.optimizer=adam
    model.optimizer=adamw model.layers=[8] model.activation=tanh model.residual=false
    model.init=uniform model.bias_init=normal model.batch_size=8 model.shuffle=false
    model.schedule=cosine model.warmup=0.5 model.epochs=2 model.channels=0 model.knots=8
    model.repeats=2 model.averaging=0 model.scale_target=false trainer.precision=bf16
    features.log_target=true features.one_hot_levels=2 split.folds=3 model.blend=true
"""


@pytest.mark.parametrize("option", OPTIONS.split())
def test_each_option_has_an_effect(option):
    base = [*QUICK, "model.blend=false", "trainer.precision=32"]
    changed = predictions(*base, option)
    assert np.isfinite(changed).all()
    assert not np.allclose(changed, predictions(*base))


def test_the_same_seed_gives_the_same_model():
    assert (
        predictions(*QUICK, "model.dropout=0.1") == predictions(*QUICK, "model.dropout=0.1")
    ).all()


def test_early_stopping_restores_the_best_weights():
    frame = houses().assign(price=np.random.default_rng(0).normal(size=240))
    overfitting = [
        "model=plain_mlp",
        "model.lr=0.03",
        "model.epochs=200",
        "model.checks=100",
        "model.adjust_predictions=false",
    ]
    data = dataset(frame)
    result = fit(data, settings(*overfitting, "model.patience=5"))
    losses = [loss for _, loss in result.curves["val_loss"]]
    assert len(losses) == np.argmin(losses) + 6
    assert np.mean((result.val_predictions - data.y[result.val_rows]) ** 2) == pytest.approx(
        min(losses), rel=1e-4
    )
    last = fit(data, settings(*overfitting, "model.restore_best=false"))
    assert last.facts["best_step"] == last.facts["steps"]


@pytest.mark.parametrize("model", ["mlp", "plain_mlp"])
def test_a_trial_is_the_same_in_a_stack_and_diverges_alone(model):
    shared = [
        f"model={model}",
        "trainer.precision=32",
        "model.epochs=5",
        "model.batch_size=16",
        "model.dropout=0.1",
    ]
    varied = [
        ["model.lr=0.003"],
        ["model.lr=1e12"],
        ["model.lr=0.01", "seed=1", "model.weight_decay=0.2"],
    ]
    data, trials = dataset(houses()), [settings(*shared, *item) for item in varied]
    first, diverged, last = fit_trials(data, trials).trials
    assert isinstance(diverged, Diverged)
    for stacked, trial in ((first, trials[0]), (last, trials[2])):
        assert stacked.facts["steps"] == 50
        assert stacked.predictor.blend.raw(data.x) == pytest.approx(
            fit(data, trial).predictor.blend.raw(data.x), abs=1e-4
        )


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_noise_with_many_levels_scores_like_the_mean(model):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "shop": random.integers(5000, size=15_000).astype(str),
            "x": random.normal(size=15_000),
            "price": random.normal(size=15_000),
        }
    )
    data = dataset(frame, "data.roles={shop:category}")
    (trained,) = train_trials(data, [settings(f"model={model}")])
    assert trained.predictor.network.encoder.width < 40
    for part in ("val", "test"):
        metrics = trained.outcome.metrics
        assert metrics[f"{part}_rmse"] / metrics[f"baseline_mean_{part}_rmse"] == pytest.approx(
            1, abs=0.01
        )


def test_many_levels_are_learnt():
    random = np.random.default_rng(0)
    shop = random.integers(600, size=10_000)
    frame, y = (
        pd.DataFrame({"shop": [f"s{item}" for item in shop]}),
        random.normal(size=1000)[shop] + random.normal(0, 0.3, 10_000),
    )
    assert Regressor().fit(frame[:8000], y[:8000]).score(frame[8000:], y[8000:]) > 0.85


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_intervals_cover_and_widen_with_the_noise(model):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.uniform(size=(8000, 2)), columns=["signal", "noise"])
    y = 5 * x["signal"] + random.normal(size=8000) * (0.1 + x["noise"])
    fitted = Regressor(model).fit(x[:4000], y[:4000])
    for level in (0.9, 0.5):
        lower, upper = fitted.predict_interval(x[4000:], level).T
        assert np.mean((lower <= y[4000:]) & (y[4000:] <= upper)) == pytest.approx(level, abs=0.03)
    width, noise = upper - lower, x["noise"][4000:]
    assert width[noise > 0.8].mean() > 3 * width[noise < 0.2].mean()


@pytest.mark.parametrize(("rows", "width"), [(5, 1), (33, 3), (50, 8), (300, 1100)])
def test_small_and_wide_tables(rows, width):
    x = np.random.default_rng(0).normal(size=(rows + 200, width))
    model = Regressor(overrides=["model.batch_size=32"]).fit(x[:rows], 3 * x[:rows, 0])
    assert model.score(x[rows:], 3 * x[rows:, 0]) > 0.8


def test_a_skewed_target_with_and_without_its_logarithm():
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 2))
    y = np.exp(x[:, 0] + random.normal(0, 0.6, 4000))
    for overrides in ([], ["features.log_target=true"]):
        found = Regressor(overrides=overrides).fit(x, y).predict(x)
        assert found.min() >= 0
        assert found.mean() == pytest.approx(y.mean(), rel=0.07)


def test_wild_inputs_give_sane_predictions():
    frame = houses()
    frame.loc[7, "area"] = 4e60
    model = Regressor().fit(frame.drop(columns="price"), frame["price"])
    assert model.score(frame[8:], frame["price"][8:]) > 0.99
    wild = pd.DataFrame({"area": [1e9, -1e9, 4e60, -np.inf, np.nan], "beds": 2, "zone": "new"})
    assert (np.abs(model.predict(wild)) < 100_000).all()
    assert np.isfinite(model.predict_interval(wild)).all()
    assert model.predict(wild)[4] == pytest.approx(frame["price"].median(), rel=0.15)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.devices=2", "one training runs on one device"),
        ("trainer.max_epochs=3", "model.epochs"),
        ("trainer.accelerator=abacus", "trainer"),
    ],
)
def test_trainer_settings_that_cannot_work_are_refused(override, message):
    with pytest.raises(TabfitError, match=message):
        predictions(override)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "model",
    [
        ["model=linear"],
        ["model=plain_mlp", "model.epochs=5", "model.dropout=0.1"],
        ["model.effort=0.3"],
    ],
)
def test_a_gpu_agrees_with_the_processor(model):
    frame = houses(2000).assign(shop=[f"s{number % 90}" for number in range(2000)])
    on_cpu, on_gpu = (
        predictions(*model, "trainer.precision=32", f"trainer.accelerator={item}", frame=frame)
        for item in ("cpu", "cuda")
    )
    assert on_gpu == pytest.approx(on_cpu, rel=0.01)


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_the_number_of_cores_does_not_change_the_model(model, monkeypatch):
    monkeypatch.setattr("tabfit.training.trainer.THREAD_WORK", 1)
    frame, found = houses(60_000), []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        found.append(predictions(f"model={model}", "model.effort=0.05", frame=frame))
    assert found[0] == pytest.approx(found[1], rel=1e-5)


def test_a_table_too_large_to_hold_trains_as_well_and_resumes(monkeypatch, tmp_path):
    frame = houses(6000).assign(shop=[f"s{number % 90}" for number in range(6000)])
    chosen = settings("trainer.checkpoint_seconds=0")
    data = featurize(prepared(frame.sort_values("price")), chosen, tmp_path / "arrays")
    held = fit(data, chosen)
    monkeypatch.setattr("tabfit.training.encoded_rows.HELD_BYTES", 100_000)
    monkeypatch.setattr("tabfit.training.data.RUN_BYTES", 100)
    monkeypatch.setattr("tabfit.features.dataset.MAPPED_BYTES", 10_000)
    assert (data.take(index := np.array([5999, 3, 4000, 3])) == data.x[index]).all()
    whole = fit(data, chosen)
    lowest = [min(loss for _, loss in item.curves["val_loss"]) for item in (held, whole)]
    assert lowest[0] != lowest[1] == pytest.approx(lowest[0], rel=0.05)

    shares = []

    def interrupt(share):
        shares.append(share)
        if sum(shares) > 0.45:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(data, chosen, Monitors(on_progress=interrupt, checkpoint=tmp_path / "last.ckpt"))
    resumed = fit(data, chosen, Monitors(checkpoint=tmp_path / "last.ckpt"))
    assert resumed.curves == whole.curves
