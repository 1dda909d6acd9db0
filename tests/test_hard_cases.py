"""Tables that mislead a model or its score, with the true error on fresh rows as the oracle."""

import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import daily, dataset, houses, prepared, runs, settings
from safetensors.numpy import load_file
from sklearn.linear_model import Ridge

import tabfit
from tabfit import Regressor, TabfitWarning
from tabfit.splitters import UNUSED
from tabfit.workflow.trials import train_trials


def rmse(found, y):
    return np.sqrt(np.mean((found - y) ** 2))


def coverage(bounds, y):
    return np.mean((bounds[:, 0] <= y) & (y <= bounds[:, 1]))


def visits(subjects=1000, each=20):
    random = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "patient_id": np.arange(subjects),
            "age": random.integers(20, 80, subjects),
            "height": random.normal(172, 9, subjects).round(1),
            "price": random.normal(0, 10, subjects),
        }
    )
    rows = people.loc[people.index.repeat(each)].reset_index(drop=True)
    rows["dose"] = random.uniform(0, 10, len(rows))
    rows["price"] += 80 + 0.4 * rows["age"] + 2 * rows["dose"] + random.normal(0, 3, len(rows))
    return rows


@pytest.mark.parametrize("overrides", [[], ["data.drop=[patient_id]"]], ids=["id", "no id"])
def test_known_and_new_subjects_each_get_their_error_and_interval(overrides):
    rows = visits()
    is_new, is_later = rows["patient_id"] >= 200, rows.index % 20 >= 15
    table, known, new = rows[~is_new & ~is_later], rows[~is_new & is_later], rows[is_new]
    (trained,) = train_trials(dataset(table, *overrides), [settings(*overrides)])
    model, metrics, columns = trained.predictor, trained.outcome.metrics, ["age", "height", "dose"]
    for case, fresh in (("known", known), ("new", new)):
        error = rmse(model.predict(fresh), fresh["price"])
        assert metrics[f"val_{case}_subjects_rmse"] == pytest.approx(error, rel=0.15)
        assert coverage(model.predict_interval(fresh), fresh["price"]) == pytest.approx(
            0.9, abs=0.04
        )
    ridge = Ridge().fit(table[columns], table["price"]).predict(new[columns])
    assert rmse(model.predict(new), new["price"]) < 1.05 * rmse(ridge, new["price"])
    assert rmse(model.predict(known), known["price"]) < 3.7


def test_subjects_are_reported_and_survive_saving(project, cli):
    rows = visits(80, 10)
    rows[:600].to_csv("houses.csv", index=False)
    assert "Rows repeat subjects, told apart by 'patient_id'" in cli("train", "model=linear").out
    with pytest.warns(TabfitWarning, match=r"In 200 rows the subject \('patient_id'\) is new"):
        widths = np.diff(tabfit.load("latest").predict_interval(rows[590:]))
    assert widths[10:].min() > 2 * widths[:10].max()


def test_correlated_columns_with_a_curved_effect_are_no_subjects():
    random = np.random.default_rng(0)
    above = random.integers(50, 300, 5000)
    whole = above + (random.random(5000) < 0.3) * random.integers(10, 80, 5000)
    frame = pd.DataFrame({"above": above, "whole": whole, "price": whole**2.0})
    assert (
        dataset(frame.assign(price=frame["price"] + random.normal(0, 900, 5000))).features.subjects
        is None
    )
    assert dataset(houses(3000)).features.subjects is None


def by_area(effect, low, high, seed):
    random = np.random.default_rng(seed)
    x = pd.DataFrame({"a": random.normal(size=2000), "area": random.uniform(low, high, 2000)})
    x["zone"] = random.choice(["north", "west"], 2000)
    return x, effect(x) + 20 * np.sin(2 * x["a"]) + random.normal(0, 5, 2000)


@pytest.mark.parametrize(
    ("effect", "low", "high"),
    [
        (lambda x: 3 * x["area"], 250, 300),
        (lambda x: 900 - 3 * x["area"], -50, 0),
        (lambda x: x["area"] * np.where(x["zone"] == "west", 4, 2), 250, 300),
        (lambda x: 300 * np.tanh(x["area"] / 60), 250, 2000),
    ],
    ids=["straight", "below", "a slope for each zone", "levels off"],
)
def test_beyond_the_training_range(effect, low, high):
    model, (x, y) = Regressor().fit(*by_area(effect, 50, 200, 0)), by_area(effect, low, high, 1)
    with pytest.warns(TabfitWarning, match="Outside the training range: 'area'"):
        assert rmse(model.predict(x), y) < 15
    assert coverage(model.predict_interval(x), y) > 0.85
    further = pd.concat([x[:1].assign(area=area) for area in (150, 220, 250, 280)])
    assert (np.diff(np.diff(model.predict_interval(further)).ravel()) > 0).all()


def near_100(rows=3000):
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    return x.assign(price=100 + 8 * x["a"] + 5 * x["b"].abs() + random.normal(0, 3, rows))


@pytest.mark.parametrize("values", [[93_553], [-5000, 1e7, 950, 0.1]])
def test_a_mistyped_target_is_named_and_does_not_ruin_the_fit(values):
    frame, fresh = near_100(), near_100(6000)[3000:]
    frame.loc[40 : 39 + len(values), "price"] = values
    with pytest.warns(TabfitWarning, match=rf"data row 41 \({values[0]:,}\)"):
        model = Regressor().fit(frame[["a", "b"]], frame["price"])
    assert rmse(model.predict(fresh), fresh["price"]) < 3.2
    assert (prepared(frame).fold == UNUSED).sum() == len(values)
    assert not (prepared(frame, "split.drop_outliers=false").fold == UNUSED).any()


def test_a_mistyped_target_feeds_no_lag():
    frame = daily()
    frame.loc[100, "temp"] = 2000
    data = dataset(frame, "features.lags=[1]", "features.scaling=none", target="temp")
    assert data.x[:, 0].max() < 30


@pytest.mark.parametrize(
    "change",
    [
        lambda f, r: f.assign(price=r.pareto(1.1, len(f))),
        lambda f, r: f.assign(price=r.lognormal(5, 1, len(f)) * (r.random(len(f)) < 0.004)),
        lambda f, r: f.assign(
            kind=np.where(f.index < 4, "palace", "flat"), price=f.price + 9000 * (f.index < 4)
        ),
        lambda f, r: f.assign(a=f.a + 500 * (f.index == 7), price=f.price + 4000 * (f.index == 7)),
        lambda f, r: f.assign(a=f.a + 500 * (f.index == 7)),
    ],
    ids=["Pareto", "rare claims", "a rare kind", "as large an input", "only the input is wild"],
)
def test_large_values_that_are_real_or_explained_stay(change):
    for seed in range(5):
        assert not (prepared(change(near_100(), np.random.default_rng(seed))).fold == UNUSED).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"area": np.nan}, "'area' is blank in 1,000 rows"), ({"zone": "new"}, "or hardly, in 1,000")],
)
def test_a_column_that_arrives_blank_or_unseen_widens_the_intervals(change, message):
    frame = houses(3000)
    model, fresh = (
        Regressor().fit(frame[:2000].drop(columns="price"), frame["price"][:2000]),
        frame[2000:],
    )
    with pytest.warns(TabfitWarning, match=message):
        bounds = model.predict_interval(fresh.assign(**change))
    assert coverage(bounds, fresh["price"]) == pytest.approx(0.9, abs=0.04)
    with warnings.catch_warnings(action="error"):
        assert np.diff(model.predict_interval(fresh)).mean() < np.diff(bounds).mean() / 5


def test_no_name_or_single_salary_can_be_read_from_a_model(project, cli):
    random = np.random.default_rng(0)
    names = [f"Person_{number:04}x" for number in random.integers(2500, size=1200)]
    names[:40] = [f"Temp_{number % 4}" for number in range(40)]
    frame = houses(1200).assign(full_name=names, team=[f"T{number % 60}" for number in range(1200)])
    frame.to_csv("houses.csv", index=False)
    cli("train", "model.effort=0.2")
    folder = Path("mlartifacts/models", runs()[0].data.tags["tabfit.model_id"], "artifacts")
    contents = [file.read_bytes() for file in folder.rglob("*.*") if not zipfile.is_zipfile(file)]
    assert b"temp_0" in b"".join(contents)
    assert b"person_" not in b"".join(contents).lower()
    assert "Temp" not in (folder / "input_example.json").read_text()
    # Members' encodings that differ by one fold would give that fold's rows away.
    encodings = load_file(folder / "weights.safetensors")["blend.main.encoder.target_encoding"]
    assert encodings.any()
    assert (encodings == encodings[0]).all()


def test_a_level_that_few_rows_cannot_vouch_for_still_covers():
    frame = near_100()
    found = []
    for start in range(0, 200, 25):
        rows = frame[start : start + 25]
        model = Regressor("linear").fit(rows[["a", "b"]], rows["price"])
        found.append(coverage(model.predict_interval(frame[200:], 0.99), frame["price"][200:]))
    assert np.mean(found) > 0.98


@pytest.mark.parametrize("columns", [["number"], ["height"], ["number", "age"]])
def test_subjects_are_found_by_a_number_of_any_name(columns):
    rows = visits(400, 12).assign(number=lambda rows: rows["patient_id"] * 7919 % 10_007)
    table, new = rows[:1200][[*columns, "dose", "price"]], rows[1200:]
    (trained,) = train_trials(dataset(table), [settings("model.effort=0.5")])
    assert trained.outcome.metrics["val_new_subjects_rmse"] > 9
    is_new = ~new[columns[0]].isin(table[columns[0]])
    bounds = trained.predictor.predict_interval(new[is_new])
    assert 0.8 < coverage(bounds, new["price"][is_new]) < 0.97


def test_a_line_continues_from_a_long_tail_a_mistyped_input_or_two_values():
    random = np.random.default_rng(0)
    x = pd.DataFrame({"a": random.lognormal(3, 1, 1500), "b": random.uniform(50, 200, 1500)})
    x["year"] = random.integers(2021, 2023, 1500)

    def truth(x):
        return 3 * x["a"] + 2 * x["b"] + 20 * (x["year"] - 2021) + random.normal(0, 3, len(x))

    model = Regressor().fit(x.assign(b=x["b"].where(x.index != 7, 1500)), truth(x))
    for change in ({"a": 1.5 * x["a"].max()}, {"b": 300}, {"year": 2025}):
        y = truth(fresh := x[:300].assign(**change))
        assert rmse(model.predict(fresh), y) < 0.06 * y.mean()
        assert coverage(model.predict_interval(fresh), y) > 0.85


def test_a_product_continues_in_both_columns():
    x = pd.DataFrame(np.random.default_rng(0).uniform(10, 20, (2000, 2)), columns=["a", "b"])
    model, y = Regressor().fit(x, x["a"] * x["b"] + np.sin(x.index)), (x["a"] + 10) * (x["b"] + 10)
    assert rmse(model.predict(x + 10), y) < 40
    assert coverage(model.predict_interval(x + 10), y) > 0.85


@pytest.mark.parametrize(
    ("rows", "wrong"), [(3000, [7, 7]), (1000, [3, 50, 51, 200, 300, 400]), (25, [4])]
)
def test_a_slip_that_is_repeated_or_in_a_small_table_is_left_out(rows, wrong):
    frame = near_100(rows)
    frame.loc[wrong, "price"] = 99_999
    frame = pd.concat([frame, frame.loc[[7] * (wrong.count(7) // 2)]], ignore_index=True)
    assert (frame["price"][prepared(frame).fold == UNUSED] == 99_999).sum() == len(wrong)


def test_rare_large_losses_among_small_claims_stay():
    for random in map(np.random.default_rng, range(5)):
        large = (random.random(2000) < 0.003) * random.lognormal(12, 0.5, 2000)
        frame = near_100(2000).assign(price=random.gamma(2, 500, 2000) + large)
        assert not (prepared(frame).fold == UNUSED).any()


def test_related_columns_blank_together_and_a_category_that_was_seldom_blank():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(5000, 1)) + random.normal(0, 0.3, (5000, 3))).add_prefix(
        "c"
    )
    y = 5 * x.sum(axis=1) + 30 * (kind := random.integers(3, size=5000)) + random.normal(size=5000)
    x["kind"] = pd.Series(np.array(["a", "b", "c"])[kind]).mask(random.random(5000) < 0.015)
    model = Regressor("linear").fit(x[:2500], y[:2500])
    for change in (dict.fromkeys(["c0", "c1", "c2"], np.nan), {"kind": None}):
        assert coverage(model.predict_interval(x[2500:].assign(**change)), y[2500:]) > 0.84


def test_a_column_that_looks_like_an_id_still_informs_new_values():
    random = np.random.default_rng(0)
    repeated = (np.arange(40) + 0.5).repeat(25)

    def table(share):
        frame = pd.DataFrame({"nr": share, "area": random.normal(size=len(share))})
        levels = np.random.default_rng(1).normal(0, 10, 40)[share.astype(int)]
        return frame, levels + frame["area"] + random.normal(size=len(share))

    model = Regressor().fit(*table(np.append(repeated, random.uniform(0, 40, 400))))
    assert model.predictor_.features.subjects.id_column == "nr"
    fresh, y = table(random.uniform(0, 40, 1000))
    assert np.std(model.predict(fresh) - y) < 0.6 * y.std()
    lower, upper = model.predict_interval(fresh).T
    assert 0.85 < np.mean((lower <= y) & (y <= upper)) < 0.96
