import numpy as np
import pandas as pd
import pytest
from helpers import daily, houses, prepared

from tabfit import TabfitError
from tabfit.splitters import TEST, UNUSED
from tabfit.table.leaks import find_leak


def noisy(values, share=0.02):
    return values * np.random.default_rng(1).normal(1, share, len(values))


def roles(frame, *overrides):
    return {
        column.name: (column.label, column.reason)
        for column in prepared(frame, *overrides).table.schema.columns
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
        "version": "constant",
        "blank": "empty",
    }
    assert (found["beds"][0], found["zip"][0]) == ("number", "category")
    assert found["remark"] == ("text", "free text")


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
    assert 10 <= (fold[0] == TEST).sum() <= 30


def test_repeated_visits_with_equal_scores_are_separate_rows_but_a_doubled_table_is_not():
    random = np.random.default_rng(0)
    shop, year = random.integers(150, size=900), random.integers(5, size=900)
    frame = pd.DataFrame({"shop_id": shop, "age": year, "price": random.integers(3, size=900)})
    assert "equal rows count as separate" in " ".join(prepared(frame).notes)
    fold = prepared(pd.concat([frame, frame], ignore_index=True)).fold.reshape(2, -1)
    assert (fold[0] == fold[1]).all()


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
        (
            lambda f: {
                "paid": f.price.where(f.index % 25 > 0, 0),
                "invoice": 1.19 * noisy(f.price),
            },
            ["paid", "invoice"],
        ),
        (lambda f: {"refund": -noisy(f.price).where(f.index % 3 == 0)}, ["refund"]),
        (lambda f: {"logged": np.log(f.price) + noisy(f.price * 0 + 0.5)}, ["logged"]),
        (lambda f: {"tier": pd.qcut(f.price, 4, labels=list("cadb")).astype(str)}, ["tier"]),
        (
            lambda f: {"dear": (f.price > 5000) * 1, "thousands": f.price // 1000},
            ["dear", "thousands"],
        ),
        (lambda f: {"tier": pd.cut(f.price, 5).astype(str).where(f.index % 99 > 0)}, ["tier"]),
        (lambda f: {"estimate": noisy(f.price, 0.12)}, []),
        (lambda f: {"price": f.price * (f.beds > 1), "is_open": f.beds > 1}, []),
        (lambda f: {"price": f.price + 20_000 * (f.beds > 2), "is_villa": f.beds > 2}, []),
        (lambda f: {"price": f.price * (f.index < 30), "other": f.area * (f.index % 30 == 0)}, []),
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


def days(start, span, rows=1500, seed=0):
    offsets = np.random.default_rng(seed).integers(span, size=rows)
    return pd.Timestamp(start) + pd.to_timedelta(offsets, "D")


BIRTHS, RECENT, SPARSE = days("1940", 22_000), days("2028", 700, seed=1), days("2016", 4000)
HOURS = pd.date_range("2030", periods=1500, freq="h")
SHUFFLE = np.random.default_rng(0).permutation(1500)
PEOPLE = np.arange(1500) % 150
# Fifty countries, each with its own run of years.
PANEL = pd.DataFrame(
    [(f"c{n}", pd.Timestamp(1950 + n + year, 1, 1)) for n in range(50) for year in range(30)]
).iloc[SHUFFLE]


@pytest.mark.parametrize(
    ("dates", "axis"),
    [
        ({"birth_date": BIRTHS}, None),
        ({"DOB": BIRTHS.sort_values()}, None),
        ({"syntymäaika": BIRTHS}, None),
        ({"date": BIRTHS}, None),
        ({"signupDate": RECENT.sort_values()}, None),
        ({"x": SPARSE}, None),
        ({"x": days("1900", 40_000).to_period("Y").to_timestamp()}, None),
        ({"x": RECENT, "customer_id": [f"C{n}" for n in range(1500)]}, None),
        ({"x": days("2030", 100)[PEOPLE], "who": PEOPLE}, None),
        ({"date": RECENT[PEOPLE].sort_values(), "patient": np.sort(PEOPLE)}, None),
        ({"x": HOURS}, "x"),
        ({"x": HOURS[SHUFFLE]}, "x"),
        ({"x": RECENT}, "x"),
        ({"x": SPARSE.sort_values(ascending=False)}, "x"),
        ({"date": SPARSE}, "date"),
        ({"sold_on": BIRTHS}, "sold_on"),
        ({"date": RECENT[PEOPLE], "invoice": PEOPLE}, "date"),
        ({"signup_date": pd.date_range("2028", periods=1500)}, "signup_date"),
        ({"country": PANEL[0].to_numpy(), "x": PANEL[1].to_numpy()}, "x"),
        ({"born": BIRTHS, "x": RECENT, "y": SPARSE}, "x"),
        ({"x": RECENT[PEOPLE], "who": PEOPLE, "visit": RECENT}, "visit"),
        ({"shipped": RECENT, "ordered": RECENT.sort_values()}, "ordered"),
    ],
)
def test_only_the_date_of_an_event_is_the_time_axis(dates, axis):
    result = prepared(houses(1500).assign(**dates))
    assert (result.split.kind, result.split.column) == ("time" if axis else "random", axis)
    assert any("only a feature" in note for note in result.notes) == (axis is None)
