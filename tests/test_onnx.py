"""`tabfit export`: ONNX Runtime against tabfit's own predictions, and the tracer against NumPy."""

import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from helpers import QUICK, ROOT, csv_frame, daily, houses, run_onnx

from tabfit import Regressor, TabfitError
from tabfit.onnx_export.model import to_onnx
from tabfit.table.formulas import FUNCTIONS, Formula
from tabfit.tracing.graph import Graph
from tabfit.tracing.traced import ROWS, Traced, UntraceableError


def fitted(frame, *overrides, model="linear"):
    regressor = Regressor(model, overrides).fit(frame.drop(columns="price"), frame["price"])
    return regressor.predictor_


def spoiled(frame):
    """With rows of blanks, unseen levels, and values far outside the training range."""
    random, parts = np.random.default_rng(0), [frame[:100]]
    for factor, text, days in ((np.nan, "", np.nan), (-40, "never seen", 900), (1e30, "N/A", -9e4)):
        part = frame[:40].copy()
        for name, cells in part.items():
            if cells.dtype.kind == "M":
                wrong = cells + pd.to_timedelta(days, "D")
            else:
                wrong = text if cells.dtype.kind == "O" else cells * factor
            part[name] = cells.where(random.random(40) < 0.7, wrong)
        parts.append(part)
    return pd.concat(parts, ignore_index=True)


def assert_exports(predictor, rows):
    model = to_onnx(predictor)
    onnx.checker.check_model(model, full_check=True)
    expected, content = predictor.predict_frame(rows).to_numpy(), model.SerializeToString()
    # Near zero, the rounding of float32 is relative to the usual size.
    least = 1e-5 * np.median(np.abs(expected))
    for optimises in (True, False):
        found = run_onnx(content, rows, optimises)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=least)
    return content


def test_the_command_writes_what_the_manual_runs(project, cli, no_reports):
    cli("train", "model=linear")
    assert "zone: category" in cli("export", "--onnx", "model.onnx", "--model", "latest").err
    page = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(import numpy.*?)```", page, re.DOTALL)[1], found := {})
    Path("new.csv").write_text("area,beds,zone\n81.5,2,007\n120,,Süd\n", encoding="utf-8")
    expected = csv_frame(cli("predict", "new.csv", "--model", "latest").out)
    for name in ("prediction", "lower", "upper"):
        assert found[name] == pytest.approx(expected[name], rel=1e-4)
    about = {entry.key: entry.value for entry in onnx.load("model.onnx").metadata_props}
    assert (about["target"], about["level"], len(about["run_id"])) == ("price", "0.9", 32)
    assert [run_onnx("model.onnx", houses()[:n]).shape for n in (0, 1)] == [(0, 3), (1, 3)]

    cli("export", "--onnx", "narrow.onnx", "--model", "latest", "--level", 0.5)
    narrow, wide = (run_onnx(name, houses()) for name in ("narrow.onnx", "model.onnx"))
    assert (narrow[:, 2] < wide[:, 2]).all()
    cli("export", "--onnx", "houses.csv", "--model", "latest", fails="would replace")
    Path("notes.txt").write_text("mine")
    cli("export", "--onnx", "notes.txt", "--model", "latest", fails="would replace notes.txt")
    assert Path("notes.txt").read_text() == "mine"
    cli("export", "--onnx", ".", "--model", "latest", fails="no regular file")


def test_a_model_of_the_first_release_is_exported_without_torch(cli):
    with tarfile.open(ROOT / "tests/formats/project-0.1.0.tar.xz") as archive:
        archive.extractall(filter="data")
    code = "from tabfit.cli.main import *; main(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, "export", "--onnx", "m.onnx"], check=True)
    rows = csv_frame(Path("expected.csv").read_text(encoding="utf-8"))
    expected = rows[["prediction", "lower", "upper"]].to_numpy()
    assert run_onnx("m.onnx", rows) == pytest.approx(expected, rel=1e-4)

    cli("export", "--onnx", "results/model/tabfit.json", fails="would replace")
    before = Path("m.onnx").read_bytes()
    cli(
        "export", "--onnx", "m.onnx", "--model", ROOT / "tests/formats/1", fails="'price' from earl"
    )
    assert Path("m.onnx").read_bytes() == before


@pytest.mark.parametrize(
    "overrides",
    [
        ["model.activation=gelu", "model.monotone={area:up}", "features.log_target=true"],
        ["model.activation=silu", "model.loss=quantile", "features.scaling=quantile"],
        ["model.activation=relu", "model.channels=0", "split.by=none"],
    ],
)
def test_networks(overrides):
    random, frame = np.random.default_rng(0), houses(400)
    frame["price"] += frame["area"] * random.normal(0, 0.2, 400)
    frame["shop"] = [f"s{n}" for n in random.integers(60, size=400)]
    frame["beds"] = frame["beds"].where(random.random(400) < 0.9)
    assert_exports(fitted(frame, *QUICK, *overrides, model="mlp"), spoiled(frame))


def test_a_network_without_numbers():
    frame = houses()[["zone", "price"]]
    assert_exports(fitted(frame, *QUICK, "model.activation=tanh", model="mlp"), spoiled(frame))


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_counts_with_an_exposure(loss):
    random, frame = np.random.default_rng(0), houses(600)
    frame["years"] = random.uniform(0.2, 3, 600)
    frame["price"] = random.poisson(frame["years"] * frame["area"] / 300)
    predictor = fitted(frame, f"model.loss={loss}", "data.exposure=years")
    content = assert_exports(predictor, spoiled(frame).assign(years=np.arange(220) / 50))
    found = run_onnx(content, frame[:3].assign(years=[np.nan, -1, 1]))
    assert np.isnan(found).tolist() == [[True] * 3, [True] * 3, [False] * 3]


def test_dates_formulas_and_codes_for_missing_values():
    frame = houses(900).assign(date=pd.date_range("2029-01-01", periods=900, freq="21h"))
    frame["price"] += 300 * (frame["date"].dt.day_of_week > 4) + 10 * frame["date"].dt.hour
    frame = frame.rename(columns={"beds": "lower"})
    derive = """features.derive={r: 'area / lower', s: 'zone == "SÜD" or zone == "East"'}"""
    predictor = fitted(frame, derive, "features.holidays=DE", "data.missing=[-99]")
    rows = spoiled(frame)
    rows.loc[:2, "area"], rows.loc[3:5, "zone"] = [-99, np.inf, 0], ["east", "-99", "West"]
    assert_exports(predictor, rows)


def test_a_date_in_parts():
    days = daily()
    parts = {part: getattr(days["date"].dt, part) for part in ("year", "month", "day")}
    frame = pd.DataFrame(parts | {"hour": np.arange(500) * 7 % 24, "price": days["temp"]})
    rows = frame.astype(float)
    rows.loc[0, "month"] = rows.loc[1, "hour"] = np.nan
    content = assert_exports(fitted(frame), rows)
    assert np.isnan(run_onnx(content, frame[:1].assign(month=13))).all()


def test_categories_are_found_however_they_are_spelt():
    levels = ["Saint-Étienne du Lac", "Straße", "МОСКВА", "4", "007", "Men's", "St.", "東京", "yes"]
    random = np.random.default_rng(0)
    town, code = random.integers(9, size=300), random.integers(2, size=300)
    frame = pd.DataFrame({"town": np.array(levels)[town], "code": np.array(["m", "M"])[code]})
    predictor = fitted(frame.assign(price=10 + town**2 + 5 * code + random.normal(0, 0.1, 300)))
    spellings = [
        *(change(level) for level in levels for change in (str, str.upper, str.lower, str.title)),
        *("  saint-E\u0301tienne   DU lac ", "Saint-Étienne", "Saint-Étienne du Lac a b c", "7"),
        *("4.0", "4,00", "Men’s", "st", "Straße\xa0", "YES.", "nan", "#N/A", " ", "😀"),
    ]
    codes = np.resize(["m", "M", " M", "NaN", "x"], len(spellings))
    assert_exports(predictor, pd.DataFrame({"town": spellings, "code": codes}))


def test_subjects_that_are_known_by_their_numbers():
    random = np.random.default_rng(0)
    people = pd.DataFrame({"age": random.uniform(-9, 80, 80), "height": random.normal(170, 9, 80)})
    frame = people.assign(price=100 + random.normal(0, 10, 80)).loc[np.arange(80).repeat(10)]
    frame = frame.assign(price=frame["price"] + random.normal(0, 1, 800)).reset_index(drop=True)
    predictor = fitted(frame, *QUICK, model="mlp")
    assert predictor.features.subjects.known
    assert_exports(predictor, spoiled(frame[::5]))


def test_ids_with_prefixes_pairs_and_slopes():
    random = np.random.default_rng(0)
    effect = random.normal(size=(4, 120))
    user, film, size = *random.integers(120, size=(2, 4000)), random.uniform(1, 4, 4000)
    price = (
        3 * effect[0, film % 12] + 2 * effect[1, user] * effect[2, film] + effect[3, user] * size
    )
    frame = pd.DataFrame({"user_id": user.astype(str), "size": size, "price": 50 + price})
    frame["film"] = [f"K{n % 12:02}{n // 12}" for n in film]
    predictor = fitted(frame)
    (step,) = (step for step in predictor.features.steps if step.kind == "effects")
    units = {(a.unit, bool(a.size)) for e in step.effects for t in e.lookups for a in t.analyzers}
    assert units == {("level", False), ("level", True), ("window", True)}
    assert predictor.new_subjects
    rows = spoiled(frame)
    rows.loc[:4, "film"] = ["K03x", " k11 new", "K0", "K99", "K07"]
    assert_exports(predictor, rows)


def test_what_cannot_be_exported_is_named():
    random, frame = np.random.default_rng(0), houses(300)
    words = random.choice(["oak", "elm", "old", "new", "red", "big", "low", "wet"], (300, 6))
    frame = frame.assign(notes=list(map(" ".join, words)))
    frame["price"] += 900 * frame["notes"].str.contains("oak")
    with pytest.raises(TabfitError, match=r"text of 'notes'.*data\.drop"):
        to_onnx(fitted(frame, "data.roles={notes:text}"))
    series = daily(60).rename(columns={"temp": "price"})
    with pytest.raises(TabfitError, match="'price' from earlier rows"):
        to_onnx(fitted(series, "features.lags=[1]"))


def traced_and_run(function, **columns):
    graph = Graph()
    given = {
        name: Traced(graph, graph.input(name, np.dtype(float), ""), [ROWS], float)
        for name in columns
    }
    graph.rows = next(iter(given.values())).apply("Shape").name
    results = {f"y{at}": y.astype(float) for at, y in enumerate(function(given))}
    session = onnxruntime.InferenceSession(graph.model(results))
    return session.run(None, columns)


EDGES = [0, 1, -1, 2, 0.5, -2.5, 3, 0.1, 1000, 1e-12, 1e-42, 7e9, -1e200, np.nan]


def test_every_function_and_operator_of_a_formula():
    calls = [f"{name}({', '.join('aba'[:count])})" for name, (count, _) in FUNCTIONS.items()]
    operators = [f"a {sign} b" for sign in "+ - * / // % ** < <= > >= == != and or".split()]  # noqa: SIM905
    texts = [*calls, *operators, "not a", "-a", "a if 0 < b < 2 else 7", "floor(log10(a))"]
    a, b = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))

    def computed(columns):
        return [Formula("f", text)(columns) for text in texts]

    found = traced_and_run(computed, a=a, b=b)
    for text, result, expected in zip(texts, found, computed({"a": a, "b": b}), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-15, err_msg=text)


def test_searching_interpolating_and_the_bits_of_a_float():
    random = np.random.default_rng(0)
    x = np.concatenate(
        [EDGES, np.arange(9), random.normal(size=200) * 10.0 ** np.arange(-100, 100)]
    )

    def computed(columns):
        x, known = columns["x"], np.nan_to_num(columns["x"])
        with np.errstate(over="ignore"):
            yield (x.astype(np.float32) + 0.0).view(np.uint32)
        yield np.interp(known, np.array([-1, 0, 4.0]), np.array([5, 1, 2.0]))
        for count in range(9):
            yield from (np.searchsorted(np.arange(count), x, side) for side in ("left", "right"))

    np.testing.assert_allclose(traced_and_run(computed, x=x), list(computed({"x": x})), rtol=1e-12)


@pytest.mark.parametrize(
    "function", [lambda x: x - x.mean(), lambda x: x[1:], np.cumsum, np.asarray, bool, list]
)
def test_the_tracer_refuses_what_depends_on_values_or_on_other_rows(function):
    with pytest.raises(UntraceableError):
        traced_and_run(lambda columns: [function(columns["x"])], x=np.zeros(1))
