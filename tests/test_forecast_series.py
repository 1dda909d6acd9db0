"""Calendars, series and panels, against pandas."""

import numpy as np
import pandas as pd
import pytest
from helpers import dataset, prepared

from tabfit import Regressor
from tabfit.errors import TabfitError
from tabfit.forecasting.gaps import nanmean, nanmedian
from tabfit.forecasting.theta import DRIFT, theta
from tabfit.predictor.prediction_file import next_steps
from tabfit.series.holidays import find_holidays
from tabfit.series.panel import Observations, Panel
from tabfit.series.timeline import Timeline

FORECAST = ("model=forecast", "features.horizon=4")


def seconds(dates):
    return ((dates - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).to_numpy()


def grid(days=40, **columns):
    dates = pd.date_range("2030-01-01", periods=days)
    index = pd.MultiIndex.from_product([*columns.values(), dates], names=[*columns, "date"])
    frame = index.to_frame(index=False)
    return frame.assign(y=np.random.default_rng(0).normal(50, 5, len(frame)).round(2))


@pytest.mark.parametrize(
    ("freq", "text", "seasons"),
    [
        ("100ms", "0.1 seconds", {"minute": 600}),
        ("15min", "15 minutes", {"day": 96, "week": 672}),
        ("bh", "1 hour, without Saturday and Sunday, 8 times a day", {"day": 8, "week": 40}),
        ("B", "1 day, without Saturday and Sunday", {"week": 5, "year": 260}),
        (pd.offsets.CDay(weekmask="Sun Mon Tue Wed Thu Sat"), "1 day, without Friday", {"week": 6}),
        ("W-WED", "1 week", {"year": 52}),
        ("28D", "4 weeks", {"year": 13}),
        ("30D", "30 days", {}),
        ("MS", "1 month", {"year": 12}),
        ("ME", "1 month", {"year": 12}),
        ("QE-NOV", "1 quarter", {"year": 4}),
        ("YS-JUL", "1 year", {}),
    ],
)
def test_a_timeline_continues_the_calendar(freq, text, seasons):
    times = seconds(
        pd.date_range("2001-03-05 09:00" if freq == "bh" else "2001-03-05", None, 230, freq)
    )
    seen = np.delete(times[:200], [3, 50, 51, 120])
    timeline = Timeline.fit(seen, np.zeros(len(seen), dtype=int))
    assert str(timeline) == text and seasons.items() <= timeline.seasons.items()
    assert (np.diff(ticks := timeline.ticks(times)) == 1).all()
    assert timeline.seconds(ticks) == pytest.approx(times, abs=1e-5, rel=0)


def test_a_jittery_clock_and_a_stray_saturday_keep_the_calendar():
    minutes = 1.9e9 + 60 * np.arange(300) + np.random.default_rng(0).uniform(-2, 2, 300)
    assert (np.diff(Timeline.fit(minutes, np.zeros(300)).ticks(minutes)) == 1).all()
    days = seconds(pd.bdate_range("2030-01-01", periods=200).union(["2030-02-02"]).astype("M8[s]"))
    assert Timeline.fit(days, np.zeros(201)).skips(days).sum() == 1


@pytest.mark.parametrize("freq", ["B", "100ms", "QE"])
def test_lags_follow_the_series_calendar(freq):
    dates = pd.date_range("1990-01-01", periods=301, freq=freq)  # The last weekday is a Monday.
    y = pd.Series(np.random.default_rng(0).normal(size=300).cumsum(), name="y")
    model = Regressor("linear", ["features.lags=[1]"]).fit(pd.DataFrame({"t": dates[:-1]}), y)
    batch = next_steps(model.predictor_)
    assert pd.Timestamp(batch.cells["t"][0].as_py()) == dates[-1]
    with pytest.warns(UserWarning, match="missing for the lags of 1 row"):
        predictions = model.predict(pd.DataFrame({"t": dates[:-1], "y": y}))
    assert np.sqrt(np.mean((predictions[1:] - y[1:]) ** 2)) < 1.1


def test_series_columns_are_found_among_others():
    frame = grid(store=[11, 12, 13], item=["a", "b", "c", "d"])
    random = np.random.default_rng(1)
    frame.insert(0, "visitors", random.integers(0, 200, len(frame)))
    frame.insert(0, "weather", random.choice(["sun", "rain", "fog"], len(frame)))
    frame.insert(0, "region", frame["store"].map({11: "north", 12: "north", 13: "south"}))
    data = dataset(frame.sample(frac=0.9, random_state=0), *FORECAST, target="y")
    assert data.split.series == ["item", "store"] and data.split.series_count == 12
    assert "Step: 1 day. Seasons: week (7 steps)" in data.split.description
    roles = {c.name: c.role for c in data.features.steps[0].covariates}
    assert (roles["region"], roles["weather"], roles["visitors"]) == ("static", "past", "past")


def test_a_column_that_parts_only_two_of_many_series_is_found():
    frame = grid(shop=[f"s{n}" for n in range(150)]).assign(floor="ground")
    upstairs = frame[frame["shop"] == "s0"].assign(floor="first", y=7.0)
    assert prepared(pd.concat([frame, upstairs]), *FORECAST, target="y").split.series_count == 151


def test_rows_on_one_date_are_averaged_if_few_and_refused_if_many():
    frame = grid(shop=["North", "South"])
    twice = pd.concat([frame, frame[45:46].assign(y=1.0)])
    (note,) = prepared(twice, *FORECAST, target="y").notes
    assert "Averaged 1 row" in note and "2030-01-06 for shop = South" in note
    with pytest.raises(TabfitError, match=r"40 rows fall on the same step.*features\.lag_groups"):
        prepared(frame.drop(columns="shop"), *FORECAST, target="y")


def test_a_panel_agrees_with_pandas():
    random = np.random.default_rng(0)
    wide = pd.DataFrame(random.normal(size=(30, 4))).mask(random.random((30, 4)) < 0.3)
    wide.iloc[:9, 1] = wide.iloc[20:, 2] = np.nan
    ticks, series = np.nonzero(wide.notna().to_numpy())
    rows = Observations(series, ticks, wide.to_numpy()[ticks, series], np.empty((len(ticks), 0)))
    panel = Panel.of(np.empty((4, 0)), rows)
    found = panel.y[panel.index(np.arange(4), np.arange(-2, 33)[:, None])]
    np.testing.assert_array_equal(found, wide.reindex(range(-2, 33)))
    assert panel.naive_errors(3, 25) == pytest.approx(wide[:25].diff(3).abs().mean().to_numpy())
    assert panel.ends(np.arange(4), 25).tolist() == [
        wide[c][:25].last_valid_index() + 1 for c in wide
    ]


def test_means_and_medians_skip_gaps_as_pandas_does():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(200, 6))).mask(random.random((200, 6)) < 0.6)
    assert frame.isna().all(axis=1).any()
    np.testing.assert_allclose(nanmean(frame.to_numpy())[:, 0], frame.mean(axis=1))
    lower = frame.quantile(0.5, axis=1, interpolation="lower")
    np.testing.assert_array_equal(nanmedian(frame.to_numpy()), lower)


def test_theta_continues_a_season_and_part_of_a_trend():
    time = np.arange(104.0)
    season = np.tile([3.0, -1, 0, -2], 26)
    y = np.stack([1e9 + season, season - 5, 10 + time])
    y[1, 50] = np.nan
    found = theta(y[:, :96], season=4, horizon=8).forecast
    assert found[:2] == pytest.approx(y[:2, 96:], abs=0.05, rel=0)
    assert found[2] == pytest.approx(105 + DRIFT * np.arange(1, 9), abs=0.01)


def test_holidays_are_found_only_where_they_show():
    import holidays

    dates = pd.date_range("2021-01-01", "2023-12-31")
    y = np.random.default_rng(0).normal(100, 5, len(dates)) + 30 * (dates.day_of_week > 4)
    closed = np.array([day in holidays.France() for day in dates])
    series = np.zeros(len(y), dtype=int)
    assert find_holidays(seconds(dates), series, y) is None
    assert find_holidays(seconds(dates), series, y - 40 * closed) == "FR"
