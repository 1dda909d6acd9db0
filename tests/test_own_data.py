"""The user's own formulas, test rows and files, and the predictions that they get back."""

import json
import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, csv_frame, daily, dataset, houses, prepared, settings, shell
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import tabfit
from tabfit import Regressor, TabfitError
from tabfit.features.pipeline import Features
from tabfit.prepared import prepare
from tabfit.reading.folders import open_data
from tabfit.settings.digests import data_digest
from tabfit.splitters import TEST
from tabfit.table.formulas import Formula

EXCEL = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y", "encoding": "cp1252"}
TOWNS = pd.DataFrame(
    np.random.default_rng(0).uniform(1, 9, (200, 2)), columns=["Leute [k]", "class"]
).assign(price=lambda frame: 3 * frame["Leute [k]"] / frame["class"])


def derive(**formulas):
    return f"features.derive={json.dumps(formulas)}"


def from_files(*overrides, target="price"):
    chosen = settings(*overrides, target=target)
    return prepare(open_data(chosen.data), chosen)


def save(frame, name, **options):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    frame.to_parquet(name) if "parquet" in name else frame.to_csv(name, index=False, **options)


def test_a_formula_is_computed_at_fit_and_at_predict():
    overrides = [derive(density="`Leute [k]` / `class`"), "data.drop=['Leute [k]',class]"]
    Regressor("linear", overrides).fit(TOWNS.iloc[:, :2], TOWNS["price"]).save("model")
    model = tabfit.load("model")
    with pytest.warns(tabfit.TabfitWarning, match="'density' has no value in 1 row"):
        found = model.predict([{"class": 4, "leute [K]": 6}, {"class": 0, "leute [K]": 6}])
    assert found == pytest.approx([4.5, TOWNS["price"].median()], rel=0.01)
    assert "simpleeval==" in Path("model/requirements.txt").read_text()

    stored = model.features.model_dump_json().replace("`Leute [k]` / `class`", "open('made', 'w')")
    with pytest.raises(TabfitError, match="calls 'open'"):
        Features.model_validate_json(stored).transform(next(prepared(TOWNS).table.batches()))
    assert not Path("made").exists()


def test_formulas_take_dates_categories_and_earlier_formulas():
    frame = houses().assign(sold=daily(240)["date"][::-1].to_numpy(), built=daily(240)["date"])
    formulas = derive(age="sold - built", south="age if zone == 'SÜD' and 1 < beds <= 3 else 0")
    result = prepared(frame, formulas, "data.drop=[sold,built]")
    assert result.split.kind == "random"
    step = dataset(frame, formulas, "data.drop=[sold,built]").features.step_of("age")
    age, south = (feature.values for feature in step.transform(next(result.table.batches())))
    assert age.tolist() == (frame["sold"] - frame["built"]).dt.days.tolist()
    assert (south == age * (frame["zone"].eq("Süd") & frame["beds"].between(2, 3))).all()


@given(
    st.recursive(
        st.sampled_from(["a", "b", "2.0"]),
        lambda inner: st.tuples(inner, st.sampled_from("+-*/%<"), inner).map(
            lambda parts: "(({} {} {}) * 1.0)".format(*parts)
        ),
        max_leaves=6,
    )
)
def test_a_formula_gives_what_python_does_and_nothing_for_a_division_by_zero(text):
    a, b = np.array([0.0, 1.5, -2, 7]), np.array([3.0, 0, -2, 0.25])
    for at, value in enumerate(Formula("f", f"a + {text}")({"a": a, "b": b})):
        try:
            expected = eval(f"a + {text}", {"a": float(a[at]), "b": float(b[at])})
        except ZeroDivisionError:
            expected = np.nan
        assert value == pytest.approx(expected, nan_ok=True)


def test_a_tower_of_powers_is_merely_missing():
    assert np.isnan(Formula("f", "a + 9**9**9**9")({"a": np.ones(1)})).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Price / area", "uses the target 'price'"),
        ("aera / 2", "Did you mean 'area'"),
        ("living area / 2", "in backticks"),
        ("area.__class__", "may hold only"),
        ("[area] * 10**9", "may hold only"),
        ("(lambda: area)()", "The functions are"),
        ("log(area, beds)", "with 1 unnamed"),
        ("'x' * 10**9 + area", "only be compared with a text"),
        ("zone * 2", "only be compared with a text"),
        ("-" * 1500 + "area", "too many terms|is no formula"),
        ("area + " + "9" * 400, "cannot be computed"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_formula_gets_one_line(text, message):
    with pytest.raises(TabfitError, match=message):
        dataset(houses(40), derive(x=text))


def test_a_folder_reads_like_one_file_however_its_parts_are_saved(cli):
    frame = houses(300).assign(sold=daily(300)["date"], year=np.arange(300) // 100 + 1)
    save(frame, "whole.csv")
    for year, part in frame.groupby("year"):
        save(part.drop(columns="year")[:90], f"parts/year={year}/2.csv", **EXCEL)
        rest = part.drop(columns="year")[90:].rename(columns=str.upper).iloc[:, ::-1]
        # The first year's dates here are ambiguous, and the last year's decimal mark differs.
        save(
            rest,
            f"parts/year={year}/10.{'parquet' if year == 2 else 'csv'}",
            **EXCEL if year == 1 else {},
        )
    for name in ("_SUCCESS", "README.md", ".hidden.csv"):
        Path("parts", name).write_text("no table")
    expected = json.loads(cli("inspect", "whole.csv", "--json").out)
    for path in ("parts", "parts/*/*"):
        found = json.loads(cli("inspect", path, "--json").out)
        assert found["head"] == expected["head"]
        assert [c["statistics"] for c in found["columns"]] == [
            c["statistics"] for c in expected["columns"]
        ]

    before = data_digest(settings("data.path=parts").data)
    save(frame[:5].drop(columns="year").assign(area="big"), "parts/year=4/1.csv")
    assert data_digest(settings("data.path=parts").data) != before
    cli("inspect", "parts", fails="1.csv, line 2, column 'area'")
    save(frame[:5].drop(columns="beds"), "parts/year=4/1.csv")
    cli("inspect", "parts", fails="1.csv lacks 'beds'")
    cli("inspect", "parts/*.tsv", fails="No file matches")


def test_a_later_file_may_have_serial_dates_and_further_columns():
    frame = daily(40)
    save(frame[:20], "t/1.csv")
    save(frame[20:].assign(date=np.arange(20) + 47_139, remark="x"), "t/2.csv")
    result = from_files("data.path=t", target="temp")
    assert (np.diff(result.table.columns("date").values["date"]) == 86_400).all()
    assert "Skipped 'remark'" in " ".join(result.notes)


def test_a_test_file_decides_nothing_and_may_be_saved_another_way():
    frame = houses(300).assign(note="x", owner=np.arange(300) % 50)
    save(frame[:250], "t/train.csv", sep=":", encoding="utf-16")
    save(frame[250:].drop(columns="note").iloc[:, ::-1], "t/test.csv", **EXCEL)
    options = [
        "data.path=t",
        "data.separator=:",
        "data.encoding=utf-16",
        "data.test_path=t/test.csv",
    ]
    result = from_files(*options)
    assert np.flatnonzero(result.fold == TEST).tolist() == list(range(250, 300))
    assert (result.fold[:250] == prepared(frame[:250], "split.test_size=0").fold).all()
    rows = result.table.columns("area", "zone")
    assert rows.values["area"].tolist() == frame["area"].tolist()
    assert rows.levels["zone"].texts().tolist() == frame["zone"].str.lower().tolist()
    grouped = from_files(*options, "split.by=group", "split.column=owner")
    assert "In 50 test rows the group is also among the training rows" in grouped.notes[-1]
    save(frame[250:].drop(columns="price"), "t/test.csv")
    with pytest.raises(TabfitError, match="lacks the column 'price'"):
        from_files(*options)


def test_a_later_test_file_continues_the_lags_and_joins_the_refit():
    frame = daily(130)
    save(frame[:120], "train.csv", **EXCEL)
    save(frame[120:], "test.csv", **EXCEL)  # 01/05 to 10/05: only training tells the order.
    options = ["data.path=train.csv", "data.test_path=test.csv", "features.lags=[1]"]
    result, chosen = from_files(*options, target="temp"), settings(*options, target="temp")
    assert (result.split.kind, result.split.test_rows) == ("time", 10)
    assert result.unit.tolist() == list(range(130))
    assert result.without_test_rows(chosen).split.train_rows == 130
    forecast = from_files(*options[:2], "model=forecast", "features.horizon=5", target="temp")
    assert (forecast.split.test_rows, len(forecast.split.test_origins)) == (10, 2)
    save(frame[::2], "train.csv")
    save(frame[1::2], "test.csv")
    assert from_files(*options[:2], target="temp").split.kind == "random"


def test_each_row_of_a_large_table_gets_its_held_out_prediction(cli, monkeypatch):
    frame = houses(50_000).assign(fold=np.arange(50_000) % 2, id=np.arange(50_000))
    frame = frame.drop(columns="zone")
    frame.loc[7, "price"] = np.nan
    save(frame[:25_000], "t/a.parquet")
    save(frame[25_000:49_000], "t/b.parquet")
    save(test := frame[49_000:].drop(columns="fold"), "test.csv")
    Path("params.yaml").write_text(
        "data: {path: t/*.parquet, test_path: test.csv, target: price}\n"
        "split: {by: given, column: fold}\nmodel: {name: linear}\n"
    )
    for stage in ("config", "prepare", "featurize", "train", "evaluate"):
        cli("stage", stage)
    found = pd.read_parquet("results/predictions.parquet")
    assert found["row"].tolist() == list(range(1, 50_001))
    assert found["side"].value_counts().to_dict() == {"train": 48_999, "test": 1000, "unused": 1}
    assert found.loc[49_001, ["file", "file_row"]].tolist() == ["test.csv", 2]
    train, columns = frame[:49_000].dropna(), ["area", "beds"]
    folds = PredefinedSplit(train["fold"])
    expected = cross_val_predict(LinearRegression(), train[columns], train["price"], cv=folds)
    assert np.abs(found["prediction"][train.index] - expected).max() < 1
    assert "/predictions.parquet" in Path("results/.gitignore").read_text()

    answers = csv_frame(cli("predict", "test.csv", "--keep", "ID,beds").out)
    assert list(answers) == ["id", "beds", "prediction", "lower", "upper"]
    assert answers["id"].tolist() == test["id"].tolist()
    assert answers["prediction"].tolist() == pytest.approx(found["prediction"][49_000:].tolist())
    cli("predict", "test.csv", "--keep", "bed", fails="Did you mean 'beds'")
    for output in ("t/a.parquet", "t/new.parquet"):
        cli("predict", "test.csv", "-o", output, fails="one of the files of")
    cli("predict", "t/a.parquet", "-o", "test.csv", fails="would replace")
    cli("predict", "t/*.parquet", "-o", "t/new.csv")
    assert len(pd.read_csv("t/new.csv")) == 49_000


def test_a_project_follows_its_folder_its_test_file_and_a_query(cli, monkeypatch):
    frame = houses()
    for name, part in {
        "1.csv": frame[:90],
        "2.csv": frame[90:180],
        "test.csv": frame[200:],
    }.items():
        save(part, f"exports/{name}")
    options = ["--target", "price", "model=linear", "data.test_path=exports/test.csv"]
    assert "180 rows train, 40 test" in cli("init", "p", "--data", "exports/*.csv", *options).out
    monkeypatch.chdir("p")
    assert shell("git", "status", "--porcelain") == ""
    assert shell("git", "ls-files", "data/*.dvc").split() == [
        "data/exports.dvc",
        "data/test.csv.dvc",
    ]

    def digest():
        cli("stage", "config")
        return json.loads(Path("results/settings.json").read_text())["digests"]["data"]

    digests = [digest(), digest()]
    save(frame[180:200], "data/exports/3.csv")
    digests.append(digest())
    save(frame[210:], "data/test.csv")
    assert digests[0] == digests[1] != digests[2] != digest()
    assert "200 rows train, 30 test" in cli("inspect", "data/exports/*.csv").out

    with closing(sqlite3.connect("shop.db")) as database:
        frame[:50].to_sql("sales", database, index=False)
        page = (ROOT / "docs/pipeline.md").read_text(encoding="utf-8")
        for line in re.findall(r"^dvc (?:config db|import-db).*", page, re.MULTILINE):
            shell(*shlex.split(line))
        frame[50:].to_sql("sales", database, index=False, if_exists="append")
    shell("dvc", "update", "data/sales.csv.dvc")
    assert (from_files("data.path=data/sales.csv").fold == prepared(frame).fold).all()
