"""`model=forecast` on made-up panels whose true means are known."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, csv_frame, dataset, settings, shell

import tabfit
from tabfit import Regressor
from tabfit.errors import TabfitError
from tabfit.evaluation.backtest import Scored
from tabfit.evaluation.verdict import summary_lines
from tabfit.fitting.train import fit
from tabfit.series.seasons import Seasons
from tabfit.series.spikes import find_spikes
from tabfit.workflow.trials import train_trials

HORIZON, DAYS = 14, 200
SMALL = ["model.layers=[32]", "model.row_layers=[32]", "model.repeats=1"]
QUICK = [*SMALL, "model.effort=0.1"]
WEEK = np.array([0.8, 0.9, 1, 1, 1.2, 1.5, 0.6])


def sales(shops=10, days=DAYS + 2 * HORIZON, seed=0):
    """Sizes from 1 to a billion, a weekly season, a wandering level, and promotions."""
    random, dates = np.random.default_rng(seed), pd.date_range("2030-01-01", periods=days)
    frames = []
    for shop, size in enumerate(np.geomspace(1, 1e9, shops)):
        promo = (random.random(days) < 0.15).astype(int)
        level = size * np.exp(random.normal(0, 0.015, days).cumsum())
        units = level * WEEK[dates.day_of_week] * (1 + 0.5 * promo) * random.normal(1, 0.04, days)
        frames.append(
            pd.DataFrame({"date": dates, "shop": f"Shop{shop}", "promo": promo, "units": units})
        )
    return pd.concat(frames, ignore_index=True)


def days(frame, start, stop):
    day = (frame["date"] - pd.Timestamp("2030-01-01")).dt.days
    return frame[(start <= day) & (day < stop)]


def forecaster(frame, *overrides, horizon=HORIZON, target="units"):
    model = Regressor("forecast", [f"features.horizon={horizon}", *overrides])
    return model.fit(frame.drop(columns=target), frame[target])


def without_target(frame):
    return frame.drop(columns="units")


@pytest.fixture(scope="module")
def model():
    return forecaster(days(sales(), 0, DAYS), "features.known_ahead=[promo]", *SMALL)


def test_every_size_is_forecast_with_its_promotions(model):
    future = days(sales(), DAYS, DAYS + HORIZON)
    found = model.predictor_.predict_frame(without_target(future))
    errors = (found["prediction"] / future["units"] - 1).abs()
    assert errors.groupby(future["shop"]).mean().max() < 0.17
    assert errors[future["promo"] == 1].mean() < 0.12  # A third, if they were ignored.
    assert 0.8 < future["units"].between(found["lower"], found["upper"]).mean() < 0.99
    widths = (found["upper"] - found["lower"]) / found["prediction"]
    assert widths.groupby(future["shop"]).mean().between(0.1, 0.8).all()
    by_day = widths.groupby(future["date"]).mean()
    assert by_day[7:].mean() > by_day[:7].mean()


def test_newer_history_is_taken_from_the_input(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, newer = tabfit.load(tmp_path / "model"), days(sales(), DAYS, DAYS + 2 * HORIZON)
    is_future = newer["date"] >= newer["date"].min() + pd.Timedelta(days=HORIZON)
    rows = newer.assign(units=(2 * newer["units"]).mask(is_future))
    predictions = loaded.predict(rows)
    assert (predictions == model.predict(rows)).all()
    assert np.median(predictions[is_future] / newer["units"][is_future]) > 1.5
    # Rows that have a target are forecast without it, and the order of rows does not matter.
    assert predictions[~is_future] == pytest.approx(
        model.predict(without_target(newer[~is_future]))
    )
    assert model.predict(rows[::-1])[::-1] == pytest.approx(predictions, rel=1e-5)
    assert (loaded.network.history.lengths == 8 * HORIZON).all()


def test_what_is_missing_is_named(model):
    future = without_target(days(sales(), DAYS, DAYS + 2 * HORIZON))
    with pytest.raises(TabfitError, match="promo"):
        model.predict(future.drop(columns="promo"))
    with pytest.raises(TabfitError, match=r"needs 'promo' for 2030-07-20 \(shop = Shop0\)"):
        model.predictor_.future_rows()
    with pytest.warns(UserWarning, match="'promo' is blank in 2 rows"):
        model.predict(future[:2].assign(promo=np.nan))
    with pytest.warns(UserWarning, match="No earlier value of the series is known for 3 rows"):
        lower, upper = model.predict_interval(future[:3].assign(shop="new")).T
    assert (lower < 100).all() and (upper > 1e7).all()
    with pytest.warns(UserWarning, match=r"more than 14 step\(s\) before 140 rows"):
        ratios = model.predict(future) / days(sales(), DAYS, DAYS + 2 * HORIZON)["units"]
    assert (ratios - 1).abs().mean() < 0.12
    with pytest.raises(TabfitError, match="steps after its series' last known value"):
        model.predict(future[:1].assign(date="2130-01-01"))


def test_untidy_series_all_get_sensible_forecasts():
    random, dates = np.random.default_rng(0), pd.bdate_range("2030-01-01", periods=165)
    wide = pd.DataFrame(
        100 + random.normal(size=(165, 5)), dates, ["gaps", "late", "ended", "one", "full"]
    )
    wide["gaps"] = wide["gaps"].mask(random.random(165) < 0.4)
    wide.iloc[:154, 1] = wide.iloc[100:, 2] = wide.iloc[:159, 3] = np.nan
    wide = wide.assign(
        zeros=0.0, flat=7.0, rare=random.poisson(0.2, 165), signed=wide["full"] - 103
    )
    wide["falling"] = np.maximum(158.0 - np.arange(165), 0)
    long = (
        wide[:160].rename_axis(index="date").melt(ignore_index=False, value_name="units").dropna()
    )
    model = forecaster(long.reset_index(), *SMALL, horizon=5).predictor_
    rows = model.future_rows()
    future = pd.DataFrame(
        {
            "date": pd.to_datetime(rows.values["date"], unit="s"),
            "variable": rows.levels["variable"].texts(),
        }
    )
    found = model.predict_frame(future).set_index(future["variable"])
    assert future["date"][future["variable"] == "full"].tolist() == dates[160:].tolist()
    assert future["date"][future["variable"] == "ended"].tolist() == dates[100:105].tolist()
    means = found["prediction"].groupby("variable").mean()
    expected = dict.fromkeys(wide, 100) | {
        "zeros": 0,
        "flat": 7,
        "rare": 0,
        "signed": -3,
        "falling": 0,
    }
    assert means.to_dict() == pytest.approx(expected, abs=1.5)
    assert (found.drop("signed") >= 0).all(axis=None) and found.notna().all(axis=None)
    assert (found.loc["one", "upper"] - found.loc["one", "lower"]).min() > 1


@pytest.mark.parametrize("values", [[3, 5, 4, 6, 7], [0] * 30, [2] * 30])
def test_a_tiny_or_constant_series_is_forecast(values):
    dates = pd.date_range("2001", periods=len(values) + 1, freq="YS")
    model = forecaster(pd.DataFrame({"date": dates[:-1], "units": values}), *QUICK, horizon=1)
    assert model.predict(pd.DataFrame({"date": dates[-1:]})) == pytest.approx([values[-1]], rel=0.3)


def test_a_column_not_known_ahead_is_used_only_for_the_past():
    random = np.random.default_rng(0)
    orders = random.normal(0, 10, 1201)
    frame = pd.DataFrame(
        {
            "date": pd.date_range("2030-01-01", periods=1200),
            "orders": orders[1:],
            "units": 100 + orders[:-1],
        }
    )
    model, later = forecaster(frame[:1100], *SMALL, "model.effort=2", horizon=1), frame[1100:]
    predictions = model.predict(later)
    assert np.abs(predictions - later["units"]).mean() < 4  # 8 without yesterday's orders.
    assert model.predict(later[:1].assign(orders=1e3)) == pytest.approx(predictions[:1])


def test_the_loss_sets_what_is_forecast():
    frame = sales(8).assign(units=np.random.default_rng(0).poisson(0.4, 8 * 228), promo=None)
    future = without_target(days(frame, DAYS, DAYS + HORIZON))
    median, mean, high = (
        forecaster(days(frame, 0, DAYS), *SMALL, *loss).predict(future).mean()
        for loss in ([], ["model.loss=mse"], ["model.loss=quantile", "model.quantile=0.9"])
    )
    assert median < 0.2 and 0.3 < mean < 0.5 and high > 0.8


def test_a_backtest_knows_nothing_from_its_origin_on():
    overrides = ("model=forecast", f"features.horizon={HORIZON}", *QUICK)
    frame, found = sales(3), []
    for factor in (1, -3):
        data = dataset(frame, *overrides, target="units")
        scored = Scored.of(fit(data, settings(*overrides, target="units")).predictor, data)
        first = scored.take(scored.backtest.origins == data.split.test_origins[0])
        found.append((first.predictions, first.lower, first.upper))
        frame.loc[data.test_rows, ["units", "promo"]] *= -3 * factor
    assert len(data.split.test_origins) >= 5
    np.testing.assert_array_equal(*found)


def test_scores_agree_with_pandas_and_stacked_trials_with_single_ones():
    frame, overrides = sales(3), ("model=forecast", f"features.horizon={HORIZON}", *QUICK)
    data = dataset(frame, *overrides, target="units")
    trials = [settings(*overrides, f"model.lr={lr}", target="units") for lr in (0.01, 0.003)]
    outcome, other = (trained.outcome for trained in train_trials(data, trials))
    (alone,) = train_trials(data, trials[1:])
    assert other.metrics["test_mase"] == pytest.approx(alone.outcome.metrics["test_mase"], rel=1e-3)

    wide = frame.pivot(index="date", columns="shop", values="units")
    origins = pd.to_datetime(
        data.split.timeline.seconds(np.array(data.split.test_origins)), unit="s"
    )
    errors = [
        wide[at : at + HORIZON] - np.tile(wide[at - 7 : at], (2, 1))
        for at in wide.index.get_indexer(origins)
    ]
    scales = wide[wide.index < origins[0]].diff(7).abs().mean()
    expected = (pd.concat(errors).abs().mean() / scales).mean()
    assert outcome.metrics["baseline_naive_test_mase"] == pytest.approx(expected)
    assert summary_lines(outcome)[0].startswith("Test MASE")
    outcome.metrics["test_mase"] = 2 * expected
    assert summary_lines(outcome)[0].startswith("The seasonal naive forecast wins")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("split.by=random", "does not take split.by=random"),
        ("features.lags=[14]", "does not take features.lags"),
        ("features.known_ahead=[prom]", "promo"),
        ("features.known_ahead=[units]", "cannot hold the target"),
        ("data.drop=[date]", "needs a column of dates"),
    ],
)
def test_settings_that_make_no_forecast_are_refused(override, message):
    with pytest.raises(TabfitError, match=message):
        forecaster(sales(2, 60), override)


def test_a_row_model_refuses_rolling_origins():
    frame = sales(2, 60)
    with pytest.raises(TabfitError, match="rolling is not for model=linear"):
        Regressor("linear", ["split.by=rolling"]).fit(without_target(frame), frame["units"])


def test_the_mlp_with_lags_finds_and_scales_its_series():
    frame = sales()
    past, future = days(frame, 0, DAYS), days(frame, DAYS, DAYS + HORIZON)
    overrides = {"features.horizon": HORIZON, "features.lags": [14, 21, "mean_7"]}
    model = Regressor("mlp", overrides).fit(without_target(past), past["units"])
    errors = (model.predict(without_target(future)) / future["units"] - 1).abs()
    assert errors.groupby(future["shop"]).mean().max() < 0.2


def test_the_manuals_page(cli, monkeypatch):
    page = (ROOT / "docs" / "forecasting.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL)
    names, printed = {}, ""
    for language, text in blocks:
        if language == "python":
            exec(text, names)
            continue
        for program, *arguments in map(shlex.split, text.splitlines()):
            if program == "cd":
                monkeypatch.chdir(*arguments)
            else:
                printed += (
                    cli(*arguments).out if program == "tabfit" else shell(program, *arguments)
                )

    assert "Forecasting 3 series, told apart by 'shop', 28 steps ahead" in printed
    forecast = csv_frame(Path("forecast.csv").read_text())
    assert forecast.groupby("shop")["date"].agg(["min", "size"]).to_dict("index") == {
        shop: {"min": "2031-02-05", "size": 28} for shop in ("North", "South", "Airport")
    }
    metrics = json.loads(Path("results/metrics.json").read_text())
    assert metrics["test_mase"] < metrics["baseline_naive_test_mase"]
    report = Path("results/report.html").read_text(encoding="utf-8")
    assert "Steps ahead" in report and Path("results/plots/forecast.png").exists()
    assert names["bounds"].shape == (3 * 28, 2)
    cli("predict", "--explain", fails="--explain is for")


def test_a_mistyped_newest_value_is_a_gap_in_training_and_in_newer_history():
    dates = pd.date_range("2030-01-01", periods=220)
    frame = pd.DataFrame({"date": dates, "units": np.random.default_rng(0).normal(100, 5, 220)})
    frame.loc[[199, 205], "units"] = 93_553
    with pytest.warns(UserWarning, match=r"data row 200 \(93,553\)"):
        model = forecaster(frame[:200], *QUICK)
    assert model.predict(without_target(frame[200:207])) == pytest.approx(100, abs=8)
    newer = frame[200:].assign(units=frame["units"][:206])
    with pytest.warns(UserWarning, match="30 times"):
        assert model.predict(newer[:12])[6:] == pytest.approx(100, abs=8)


@pytest.mark.parametrize(
    ("changed", "spikes"),
    [([50], [50]), ([50, 399], [50, 399]), (range(300, 400), [300]), ([30, 394], [30]), ([5], [])],
    ids=["one", "two", "new level", "yearly", "too early"],
)
def test_only_values_that_neither_last_nor_recur_are_spikes(changed, spikes):
    y = np.random.default_rng(0).normal(100, 5, 400)
    y[list(changed)] *= 1000
    seasons = Seasons(main=7, long=364)
    assert find_spikes(np.zeros(400, int), np.arange(400), y, seasons).tolist() == spikes
