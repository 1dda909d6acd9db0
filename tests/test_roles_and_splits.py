import numpy as np
import pandas as pd
import pytest
from helpers import daily, houses, prepared

from tabfit import TabfitError
from tabfit.splitters import TEST, UNUSED
from tabfit.table.leaks import find_leak


def roles(frame, *overrides):
    return {
        own.name: (own.label, own.reason)
        for own in prepared(frame, *overrides).table.schema.columns
    }


def test_columns_that_say_nothing_are_left_out_with_a_reason():
    frame = houses(50_000).assign(
        no=np.arange(1, 50_001),
        ticket=[f"T{number}" for number in range(50_000)],
        remark=[f"seen by agent {number}" for number in range(50_000)],
        version=0.7,
        blank=None,
        zip=np.arange(50_000) % 30 + 98_000,
    )
    found = roles(frame)
    assert {
        name: reason.split(":")[0] for name, (role, reason) in found.items() if role == "left out"
    } == {
        "no": "a row counter",
        "ticket": "an id",
        "remark": "free text",
        "version": "constant",
        "blank": "empty",
    }
    assert (found["beds"][0], found["zip"][0]) == ("number", "category")


def test_the_only_feature_is_no_counter():
    assert roles(pd.DataFrame({"x": range(60), "price": np.arange(60) * 2.0}))["x"][0] == "number"


def test_roles_and_drop_override():
    found = roles(houses(), "data.roles={BEDS:category}", "data.drop=[area]")
    assert (found["beds"][0], found["area"][0]) == ("category", "left out")


@pytest.mark.parametrize(
    "parts",
    [
        lambda t: {"Year": t.year, "Month": t.strftime("%b"), "Day": t.day, "hour": t.hour},
        lambda t: {
            "Date": t.strftime("%d/%m/%Y"),
            "Time": t.strftime("%H.%M.%S").str.replace(".", ":"),
        },
        lambda t: {"dteday": t.strftime("%Y-%m-%d"), "hr": t.strftime("%H")},
    ],
)
def test_parts_of_a_date_combine(parts):
    times = pd.date_range("2030-12-20", periods=400, freq="5h")
    result = prepared(pd.DataFrame(parts(times)).assign(price=np.arange(400.0) % 7))
    seconds = result.table.columns(result.split.column).values[result.split.column]
    assert (seconds == times.as_unit("s").astype("int64")).all()


def test_copies_of_a_row_stay_together():
    frame = pd.concat([houses(100)] * 3, ignore_index=True).assign(id=range(300))
    fold = prepared(frame).fold.reshape(3, 100)
    assert (fold == fold[0]).all()
    assert (fold[0] == TEST).sum() == 20


def test_a_time_split_looks_forward_and_keeps_timestamps_whole():
    frame = pd.concat([daily(101), daily(101, seed=1)]).sample(frac=1, random_state=0)
    fold = prepared(frame, target="temp").fold
    by_date = pd.Series(np.where(fold == TEST, 99, fold)).groupby(frame["date"].to_numpy())
    assert (by_date.nunique() == 1).all()
    assert by_date.first().is_monotonic_increasing


def test_groups_stay_whole_even_if_dropped():
    frame = houses().assign(owner=np.arange(240) % 40)
    result = prepared(frame, "split.by=group", "split.column=owner", "data.drop=[owner]")
    assert (pd.Series(result.fold).groupby(frame["owner"]).nunique() == 1).all()


def test_only_split_seed_moves_the_split():
    fold = prepared(houses()).fold
    assert (prepared(houses(), "seed=1").fold == fold).all()
    assert (prepared(houses(), "split.seed=1").fold != fold).any()


def test_rows_without_a_target_and_an_unlabelled_total_are_left_out():
    frame = houses()
    frame.loc[[3, 4], "price"] = [np.nan, np.inf]
    frame.loc[239, "price"] = frame["price"].drop([3, 4, 239]).sum()
    result = prepared(frame)
    assert np.flatnonzero(result.fold == UNUSED).tolist() == [3, 4, 239]
    assert "2 rows" in result.notes[0]


@pytest.mark.parametrize(
    ("frame", "overrides", "message"),
    [
        (houses(), ["data.target=prize"], "Did you mean 'price'"),
        (houses().assign(price="high"), [], "must hold numbers"),
        (houses(4), [], "at least 5"),
        (houses(), ["split.by=group"], "needs split.column"),
        (houses().assign(a=daily(240)["date"], b=daily(240)["date"]), [], "Set split.column"),
    ],
)
def test_what_cannot_be_split_is_named(frame, overrides, message):
    with pytest.raises(TabfitError, match=message):
        prepared(frame, *overrides)


@pytest.mark.parametrize(
    ("added", "leak"),
    [
        (lambda f: {}, []),
        (lambda f: {"net": f.price - f.area * f.beds, "tax": f.area * f.beds}, ["net", "tax"]),
        (lambda f: {"rate": f.price / f.area}, ["area", "rate"]),
        (lambda f: {"cubed": f.price**3}, ["cubed"]),
    ],
)
def test_leaks_are_found(added, leak):
    table = prepared(houses().assign(**added(houses()))).table
    assert find_leak(next(table.batches()), table.schema) == leak


def test_rows_that_are_equal_by_chance_are_split_one_by_one():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"arm": random.choice(["a", "b"], 1000), "price": random.integers(2, size=1000)}
    )
    in_test = pd.Series(prepared(frame).fold == TEST).groupby([frame["arm"], frame["price"]]).mean()
    assert in_test.between(0.1, 0.3).all()


def test_a_sunrise_is_no_part_of_the_date():
    frame = daily(60).assign(sunrise=[f"06:{minute:02}" for minute in range(60)])
    assert prepared(frame, target="temp").split.column == "date"
