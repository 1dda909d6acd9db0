import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, daily, dataset, houses, runs, settings
from sklearn.metrics import mean_pinball_loss

import tabfit
from tabfit.cli.main import main
from tabfit.evaluation.monitoring import evaluate_source
from tabfit.reading.frames import Frame
from tabfit.settings.schema import ReadingSettings
from tabfit.tracking.store import Store
from tabfit.workflow.trials import train_trials


@pytest.fixture
def evaluate(capfd):
    def run(rows, *arguments, status=0):
        rows.to_csv("new.csv", index=False)
        capfd.readouterr()
        assert main(["evaluate", "new.csv", *arguments]) == status
        out = capfd.readouterr().out
        return json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture
def released():
    """A project of 0.1.0. Its store exists, which saves seconds."""
    with tarfile.open(ROOT / "tests/formats/project-0.1.0.tar.xz") as archive:
        archive.extractall(filter="data")


def judge(table, *overrides):
    overrides = ("model=linear", *overrides)
    (trained,) = train_trials(dataset(table, *overrides), [settings(*overrides)])
    return lambda rows: evaluate_source(trained.predictor, Frame(rows), ReadingSettings())[0]


def test_an_evaluation_is_printed_written_and_linked_to_the_version(project, cli, evaluate):
    cli("train", "model=linear", "model.loss=quantile", "model.quantile=0.8")
    cli("promote")
    (trained,), fresh = runs(), houses(600, seed=1)
    found = evaluate(fresh, "--model", "champion", "--json")
    predicted, y = tabfit.load("champion").predict_frame(fresh), fresh["price"]
    assert found["decayed"] is False and found["drifted"] == []
    assert found["error"] == pytest.approx(mean_pinball_loss(y, predicted["prediction"], alpha=0.8))
    assert found["reference_error"] == pytest.approx(trained.data.metrics["test_pinball"])
    assert found["bias"] == pytest.approx((predicted["prediction"] - y).mean())
    assert found["coverage"] == y.between(predicted["lower"], predicted["upper"]).mean()

    changed = fresh.query("area < 700").eval("price = price + 400 * (zone == 'Süd')")
    text = evaluate(changed, "--model", "champion", status=3)
    assert text.startswith("Decayed") and "Drifted from the training rows: 'area'" in text
    assert text.partition("Worst segments")[2].splitlines()[1].split()[:2] == ["zone", "Süd"]
    assert "Decayed" in Path("results/evaluation.html").read_text(encoding="utf-8")

    client = Store().client
    (version,) = client.search_model_versions()
    recorded = client.get_run(version.tags["tabfit.evaluation"])
    assert version.tags["tabfit.decayed"] == "true" and recorded.data.metrics["new_decayed"] == 1
    assert recorded.data.tags["tabfit.evaluated_versions"] == f"models:/{version.name}/1"
    assert recorded.inputs.model_inputs[0].model_id == trained.data.tags["tabfit.model_id"]
    assert tabfit.load("latest").spec.run_id == trained.info.run_id

    shutil.copytree(next(Path("mlartifacts").rglob("MLmodel")).parent, "bare")
    Path("mlflow.db").unlink()
    assert evaluate(changed, "--model", "bare", "--json", status=3)["run_id"] is None
    assert evaluate(changed[:3], "--model", "bare", "--json")["decayed"] is None
    assert not Path("mlflow.db").exists()
    for rows, complaint in (
        (fresh.drop(columns="price"), "lacks the column 'price'"),
        (fresh.assign(price=None), "no row with a true value"),
        (fresh.assign(price="dear"), "'dear'"),
    ):
        rows.to_csv("new.csv", index=False)
        cli("evaluate", "new.csv", "--model", "bare", fails=complaint)


def test_a_heavy_tail_is_no_decay_but_a_few_spoiled_rows_are():
    def rows(count, seed):
        tail = np.random.default_rng(seed).pareto(1.5, count)
        return houses(count, seed).assign(price=lambda frame: frame["price"] + 50 * tail)

    judged = judge(rows(1500, 0))
    assert not any(judged(rows(size, seed)).decayed for size in (8, 1500) for seed in range(1, 20))
    spoiled = rows(1500, 1)
    spoiled.loc[::100, "price"] *= 100
    assert judged(spoiled).decayed


def test_a_shifted_total_is_decay_even_where_noise_hides_it():
    def rows(seed, rate):
        return houses(6000, seed).assign(price=np.random.default_rng(seed).poisson(rate, 6000))

    judged = judge(rows(0, 0.5))
    assert not judged(rows(1, 0.5)).decayed
    fewer = judged(rows(1, 0.38))
    assert fewer.decayed and fewer.error < fewer.reference_error


def test_new_subjects_are_held_to_their_own_error():
    def visits(subjects, seed):
        levels = np.random.default_rng(0).normal(0, 10, 200)[ids := np.repeat(subjects, 10)]
        x, noise = np.random.default_rng(seed).normal(size=(2, len(ids)))
        return pd.DataFrame(
            {"patient": [f"p{i}" for i in ids], "x": x, "price": levels + x + noise}
        )

    judged = judge(visits(range(100), 1))
    found = judged(visits(range(60, 160), 2))
    assert not found.decayed
    # A patient with most visits among the test rows is not stored, and so counts as new.
    expected = pytest.approx({"new subjects": 600, "known subjects": 400}, abs=20)
    assert {c.case: c.rows for c in found.comparisons} == expected
    assert judged(visits(range(100), 2).eval("price = price + 5")).decayed


def test_a_model_of_the_future_is_scored_on_newer_rows(released, cli, evaluate):
    rows = daily(600)
    rows[:500].to_csv("t.csv", index=False)
    cli("train", "model=linear", "data.path=t.csv", "data.target=temp", "features.lags=[1]")
    found = evaluate(rows, "--model", "latest", "--json")
    assert (found["rows"], found["decayed"]) == (100, False)
    assert found["reference_error"] == pytest.approx(runs()[0].data.metrics["test_rmse"])
    rows.loc[500::2, "temp"] += 5
    evaluate(rows, "--model", "latest", status=3)


def test_a_forecast_is_judged_from_rolling_origins():
    rows = daily(330).rename(columns={"temp": "price"})
    overrides = ("model=forecast", "features.horizon=3", "model.effort=0.05")
    (trained,) = train_trials(dataset(rows[:240], *overrides), [settings(*overrides)])
    found, _ = evaluate_source(trained.predictor, Frame(rows), ReadingSettings())
    assert (found.rows, found.metric, found.decayed) == (90, "mae", False)
    rows.loc[240:, "price"] += np.random.default_rng(0).normal(0, 8, 90)
    assert evaluate_source(trained.predictor, Frame(rows), ReadingSettings())[0].decayed


def test_a_users_metric_is_never_imported_on_a_models_word():
    found = judge(houses(), "metric=sklearn.metrics.median_absolute_error")(houses(seed=1))
    assert (found.metric, found.decayed) == ("rmse", False)
    assert "known only in the model's project" in found.notes[0]


def test_a_released_model_is_judged_by_its_run(released, evaluate):
    fresh = houses(300, seed=5)
    assert evaluate(fresh, "--model", "champion", "--json")["decayed"] is False
    evaluate(fresh.eval("price = 1.15 * price"), "--model", "champion", status=3)
    Path("mlflow.db").unlink()
    assert "Cannot tell" in evaluate(fresh)
