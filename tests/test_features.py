import numpy as np
import pandas as pd
import pytest
from helpers import GIVEN, daily, dataset, houses, settings, with_sides
from hypothesis import given
from hypothesis import strategies as st

from tabfit import Regressor, TabfitError
from tabfit.features.scaling import fit_scale
from tabfit.fitting.train import fit


def named(data):
    return {column.name: data.x[:, at] for at, column in enumerate(data.metadata.features.inputs)}


@given(
    st.lists(st.floats(-1e12, 1e12) | st.just(np.nan), min_size=1, max_size=40),
    st.sampled_from(["robust", "standard", "quantile"]),
)
def test_a_scale_is_usable_unless_the_values_are_constant(values, method):
    scale = fit_scale(np.array(values), np.ones(len(values)), method)
    assert (scale is None) == (pd.Series(values).nunique() < 2)
    if scale:
        assert np.isfinite([scale.center, scale.spread]).all() and scale.spread > 0


def test_each_scaling():
    def area(method):
        data = dataset(houses(), f"features.scaling={method}", "split.by=none")
        return named(data)["area"]

    assert area("none") == pytest.approx(houses()["area"])
    assert (area("standard").mean(), area("standard").std()) == pytest.approx((0, 1), abs=1e-5)
    assert np.ptp(np.quantile(area("robust"), [0.25, 0.75])) == pytest.approx(1)
    assert np.quantile(area("quantile"), 0.84) == pytest.approx(1, abs=0.05)


def test_columns_are_judged_on_training_rows():
    frame = houses().assign(tiny=np.linspace(2e-12, 9e-12, 240), late=np.nan)
    frame.loc[192:, "late"] = np.arange(48) * 1.5
    frame.loc[:9, "area"] = np.nan
    data = dataset(with_sides(frame, 192), *GIVEN)
    assert list(named(data)) == ["area", "beds", "tiny", "area is missing"]
    assert "area is missing" not in named(dataset(frame, "features.missing_flags=false"))


def test_test_rows_do_not_touch_the_model():
    frame = houses(400).assign(shop=[f"s{number % 90}" for number in range(400)])
    changed = frame.copy()
    changed.loc[320:, ["area", "beds", "price"]] *= 1000
    first, second = (
        fit(dataset(with_sides(table, 320), *GIVEN), settings("model.effort=0.2")).predictor
        for table in (frame, changed)
    )
    assert first.spec.model_dump() == second.spec.model_dump()
    assert (first.predict_interval(frame) == second.predict_interval(frame)).all()


def test_calendar_features_suit_the_span_and_step():
    def cycles(periods, step):
        frame = pd.DataFrame(
            {
                "t": pd.date_range("2030-01-01", periods=periods, freq=step),
                "price": np.arange(periods) % 5,
            }
        )
        return list(dataset(frame).metadata.features.steps[0].calendars[0].harmonics)

    assert cycles(100, "h") == ["time of day"]
    assert cycles(200, "D") == ["weekday"]
    assert cycles(600, "D") == ["weekday", "season"]
    assert cycles(60, "MS") == ["season"]


def test_holidays():
    frame = daily()
    flags = named(dataset(frame, "features.holidays=DE", target="temp"))["date: holiday"]
    assert {"10-03", "12-25"} < set(frame["date"][flags == 1].dt.strftime("%m-%d"))
    with pytest.raises(TabfitError, match="no known place"):
        dataset(frame, "features.holidays=Atlantis", target="temp")


@given(st.integers(0, 1000), st.integers(1, 3), st.sampled_from(["D", "h", "MS"]))
def test_lags_go_by_calendar_time_within_groups(seed, horizon, step):
    random = np.random.default_rng(seed)
    wide = pd.DataFrame(
        random.normal(size=(40, 2)),
        pd.date_range("2030-01-01", periods=40, freq=step, name="t"),
        ["a", "b"],
    )
    wide = wide.mask(random.random(wide.shape) < 0.15)
    frame = (
        wide.melt(ignore_index=False, var_name="shop", value_name="price")
        .dropna()
        .reset_index()
        .sample(frac=1, random_state=seed)
    )
    lags = [
        f"features.lags=[{horizon},mean_3]",
        f"features.horizon={horizon}",
        "features.lag_groups=[shop]",
    ]
    data = dataset(frame, *lags, "features.scaling=none")
    found, sizes = named(data), data.exposure
    for name, expected in (
        (f"price_{horizon}", wide.shift(horizon)),
        ("price_mean_3", wide.shift(horizon).rolling(3, 1).mean()),
    ):
        values = np.array(
            [expected.at[time, shop] for time, shop in zip(frame["t"], frame["shop"], strict=True)]
        )
        assert (found[f"{name} is missing"] == np.isnan(values)).all()
        assert (found[name] * sizes)[~np.isnan(values)] == pytest.approx(
            values[~np.isnan(values)], abs=1e-5
        )


@pytest.mark.parametrize(
    ("override", "message"),
    [("split.by=random", "need split.by=time"), ("features.horizon=2", "not yet known")],
)
def test_lags_that_would_leak_are_refused(override, message):
    with pytest.raises(TabfitError, match=message):
        dataset(daily(), "features.lags=[1]", override, target="temp")


def test_a_model_with_lags_keeps_its_tail_and_takes_newer_history():
    frame = daily(403)
    model = Regressor("linear", ["features.lags=[1,2]"]).fit(
        frame[["date"]][:400], frame["temp"][:400]
    )
    assert model.predictor_.features.steps[0].tail["temp"].values == frame["temp"][398:400].tolist()
    following = model.predict(frame[400:])
    assert model.predict(frame[["date"]][400:401]) == pytest.approx(following[:1])
    assert model.predict(frame[400:].assign(temp=frame["temp"] + 10))[2] == pytest.approx(
        following[2] + 9, abs=1
    )
    with pytest.warns(UserWarning, match="History is missing for the lags of 1 row"):
        model.predict(frame[["date"]][402:])


def test_lags_over_several_series_find_their_groups_or_ask_for_them():
    frame = pd.concat([daily(60, seed).assign(shop=f"s{seed}") for seed in range(3)])
    unnamed = frame.drop(columns="shop")
    (warning,) = dataset(unnamed, "features.lags=[1]", target="temp").metadata.warnings
    assert warning.startswith("About 3 rows share each date")
    grouped = dataset(frame, "features.lags=[1]", target="temp")
    assert grouped.features.series_columns == ["shop"] and not grouped.metadata.warnings


def test_letter_case_counts_where_it_is_all_that_differs_or_on_request():
    rows = pd.DataFrame({"gene": ["AA", "Aa", "aa"] * 30, "unit": ["MW", "mW"] * 44 + ["W"] * 2})
    rows["other"] = np.random.default_rng(0).normal(size=90)
    y = np.arange(90) % 3 * 10 + (rows["unit"] == "MW")
    merging = Regressor("linear").fit(rows, y)
    assert np.ptp(merging.predict(rows[:3].assign(unit="W"))) > 19
    assert "'MW', 'mW' in 'unit' count as one category" in merging.notes_[0]
    keeping = Regressor("linear", ["data.keep_case=[unit]"]).fit(rows, y)
    assert keeping.predict(rows) == pytest.approx(y, abs=0.01)


def test_a_forecast_learns_a_yearly_event_that_it_saw_twice():
    dates = pd.DataFrame({"date": pd.date_range("2030-01-01", "2034-12-31")})
    y = 10.0 * (dates["date"].dt.month == 3) + np.random.default_rng(0).normal(size=len(dates))
    assert Regressor().fit(dates[:-365], y[:-365]).score(dates[-365:], y[-365:]) > 0.7
