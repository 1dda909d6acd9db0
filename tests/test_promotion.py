"""What `tabfit promote` decides when the table has changed, and what the registry keeps of it."""

import re
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, csv_frame, dataset, houses, runs
from scipy.stats import ttest_rel

import tabfit
from tabfit.evaluation.paired import Difference, jackknife
from tabfit.evaluation.reference import Predicted
from tabfit.evaluation.row_record import ColumnSummary, RowRecord
from tabfit.metrics import METRICS
from tabfit.promotion.new_rows import column_faults, target_faults
from tabfit.reading.rows import Rows
from tabfit.reading.schema import Schema
from tabfit.tracking.store import Store


@pytest.fixture
def train(project, cli, no_reports):
    """Train on these rows, and return the run's id."""

    def run(*frames, settings=()):
        pd.concat(frames).to_csv("houses.csv", index=False)
        return cli("train", "model=linear", *settings).out.split()[-1]

    return run


def version(number):
    return Store().client.get_model_version("tabfit", str(number))


def champion():
    return tabfit.load("champion").spec.run_id


def test_spoiled_rows_are_declined_and_a_shift_is_promoted(train, cli):
    old, new = houses(500), houses(150, seed=1)
    first = train(old)
    cli("promote")
    spoiled = {
        r"'price' is on another scale, far above .* 150 of 150 \(data rows 501 to 650": new.eval(
            "price = price * 100"
        ),
        "'zone' has gone blank": new.assign(zone=""),
        "'price' no longer follows": new.assign(price=new["price"].to_numpy()[::-1]),
    }
    for reason, rows in spoiled.items():
        train(old, rows)
        assert re.search(reason, cli("promote", fails="the new rows look spoiled").err)
    assert champion() == first

    # Reordered, too. The figures are those of the models on the new table's new test rows.
    table = pd.concat([old, new.eval("price = price * 1.2")], ignore_index=True).iloc[::-1]
    second = train(table)
    out = cli("promote").out
    assert re.search(r"150 new rows\.\nThe world has shifted.*above its predictions", out)
    test = table.iloc[dataset(table).test_rows].query("index >= 500")
    errors = [
        np.sqrt(np.mean((tabfit.load(r).predict(test) - test["price"]) ** 2))
        for r in (second, first)
    ]
    tags = version(2).tags
    assert tags["tabfit.compared_with"] == "models:/tabfit/1"
    assert tags["tabfit.compared_on"].startswith(f"{len(test)} rows")
    assert list(map(float, tags["tabfit.errors"].split(" against "))) == pytest.approx(errors, 1e-4)
    assert "surely better" in tags["tabfit.difference"]

    for _ in range(2):
        assert "the champion already" in cli("promote", second).out
    cli(*re.search("To roll back: tabfit (.+)", out)[1].split())
    assert champion() == first
    cli("promote", fails="was rolled back")
    cli("promote", "previous")
    assert champion() == second
    cli("promote", "models:/tabfit/3", fails="The registry has no")

    Store().client.delete_run(second)
    train(
        table, houses(60, seed=2).eval("price = price * 1.2"), settings=["model.weight_decay=300"]
    )
    cli("promote", fails="loses to the champion")
    cli("promote", "--force")
    assert "loses" in version(3).tags["tabfit.forced"]


def test_no_row_that_the_champion_has_seen_is_compared_on(train, cli):
    old = houses(300)
    train(old, settings=["split.test_size=0"])
    cli("promote")
    train(old.assign(added=old.index % 7), houses(30, seed=1).assign(added=1))
    cli("promote", fails="too few rows to compare")
    pd.concat([old, houses(200, seed=2)]).assign(added=2).to_csv("other.csv", index=False)
    train(old.assign(added=old.index % 7), settings=["model.weight_decay=300"])
    assert "On 200 rows" in cli("promote", "--on", "other.csv", fails="loses to the champion").out
    train(old.rename(columns={"beds": "rooms"}))
    cli("promote", fails="lacks the column 'beds'")


def test_a_model_from_a_notebook_is_compared_by_its_out_of_fold_predictions(train, cli):
    old, new = houses(), houses(100, seed=1)
    train(old, settings=["model.weight_decay=100"])
    cli("promote")
    (table := pd.concat([old, new])).to_csv("houses.csv", index=False)
    model = tabfit.Regressor("linear").fit(table.drop(columns="price"), table["price"])
    run_id, unseen = model.log_to_mlflow(), len(new) + len(dataset(old).test_rows)
    assert re.search(f"(?s)On {unseen} rows .*surely better.*{run_id}", cli("promote").out)


def test_an_honest_model_replaces_a_leaking_one_and_not_the_reverse(train, cli):
    old, new = (houses(seed=seed).eval("paid = price * 1.19") for seed in (0, 1))
    leaking = train(old)
    cli("promote")
    assert version(1).tags["tabfit.leak"] == '["paid"]'
    train(*(rows.drop(columns="paid") for rows in (old, new.eval("price = price / 100"))))
    cli("promote", fails="'price' is on another scale")
    train(old, settings=["data.drop=[paid]"])
    assert "computes the target from 'paid'" in cli("promote").out
    assert "tabfit.leak" not in version(2).tags
    cli("promote", leaking, fails="can compute the target from 'paid'")


def test_counts_are_compared_by_their_deviance_for_each_rows_exposure(train, cli):
    random = np.random.default_rng(0)
    x, years = random.normal(size=3000).round(3), random.uniform(0.1, 3, 3000).round(3)
    table = pd.DataFrame({"x": x, "years": years, "price": random.poisson(years * np.exp(x - 1))})
    counts = ["model.loss=poisson", "data.exposure=years"]
    train(table[:1500], settings=[*counts, "model.weight_decay=3000"])
    cli("promote")
    train(table[:1500], table[1500:].eval("years = years * 365"), settings=counts)
    cli("promote", fails="'years' is on another scale")
    train(table, settings=counts)
    assert re.search("deviance.*surely better", cli("promote").out, re.IGNORECASE)


@pytest.mark.parametrize(
    "settings",
    [["features.lags=[1,7]"], ["model=forecast", "features.horizon=7", "model.effort=0.03"]],
    ids=["lags", "forecast"],
)
def test_a_forecast_is_compared_before_its_refit(train, cli, settings):
    days = np.arange(330)
    price = 100 + 20 * np.sin(days * 2 * np.pi / 7) + days / 10
    price += np.random.default_rng(0).normal(0, 2, 330)
    table = pd.DataFrame(
        {"date": pd.date_range("2029-01-01", periods=330), "price": price.round(2)}
    )
    old, new = table[:300], table[300:]
    train(old, settings=settings)
    cli("promote")
    # They are all test rows, so both of the compared fits are sound, and only the refit is not.
    train(old, new.eval("price = price / 100"), settings=settings)
    cli("promote", fails="'price' is on another scale")
    table.to_csv("houses.csv", index=False)
    cli("promote", fails="has lost rows")
    latest = train(old, new, settings=settings)
    out = cli("promote").out
    assert champion() == latest and "before the refit" in out
    if "lags" in settings[0]:
        error = float(version(2).tags["tabfit.errors"].split()[0])
        assert error == pytest.approx(runs()[0].data.metrics["test_rmse"], 1e-4)


def test_the_rows_of_a_champion_of_0_1_0_are_worked_out(cli, no_reports):
    with tarfile.open(ROOT / "tests/formats/project-0.1.0.tar.xz") as archive:
        archive.extractall(filter="data")
    old, new = csv_frame(Path("data/houses.csv").read_text(encoding="utf-8")), houses(400, seed=1)
    pd.concat([new[:60].eval("area = area * 1000"), old]).to_csv("data/houses.csv", index=False)
    cli("train", "model=linear")
    cli("promote", fails="'area' is on another scale")
    pd.concat([old, new]).to_csv("data/houses.csv", index=False)
    cli("train", "model=linear", "model.weight_decay=300")
    out = cli("promote", fails="loses to the champion").out
    assert "400 new rows" in out and "kept no record" in out
    # Some of its own test rows count, but not the four in five that it trained on.
    test_rows = dataset(pd.concat([old, new])).test_rows
    from_old = int(re.search(r"On (\d+) rows", out)[1]) - (test_rows >= len(old)).sum()
    assert 0 < from_old < (test_rows < len(old)).sum() / 2


def test_a_record_tells_each_rows_side():
    hashes = np.array([1, 2, 3, 3, 4, 5, 1, 9], np.uint64)
    record = RowRecord(*(np.array(part, np.uint64) for part in ([1, 3, 7], [4, 3, 2], [5])), {})
    sides = RowRecord.from_bytes(record.to_bytes()).sides(hashes)
    assert sides.is_trained.nonzero()[0].tolist() == [0, 6]
    assert sides.test_place.tolist() == [-1, 2, 1, 1, 0, -1, -1, -1]
    assert sides.is_used.nonzero()[0].tolist() == [0, 1, 2, 3, 4]
    assert sides.is_left_out.nonzero()[0].tolist() == [5]


def test_the_range_of_a_difference_is_that_of_a_paired_t_test():
    y, *predictions = np.random.default_rng(0).normal(size=(3, 400))
    pair = [Predicted(y, found, np.ones(400)) for found in predictions]
    mae = METRICS["mae"]
    found = Difference.of([mae(*rows) for rows in pair], [jackknife(rows, mae) for rows in pair])
    blocks = (np.abs(rows.residuals).reshape(20, -1).mean(axis=1) for rows in pair)
    expected = np.array(ttest_rel(*blocks).confidence_interval()) / found.champion
    assert found.range == pytest.approx(expected, abs=1e-3)


TARGETS = {
    "normal": lambda random, mean: mean + random.normal(0, 0.1, len(mean)),
    "signed": lambda random, mean: mean + random.normal(0, 1, len(mean)),
    "lognormal": lambda random, mean: mean * random.lognormal(-0.5, 1, len(mean)),
    "counts": lambda random, mean: random.poisson(mean).astype(float),
}


@pytest.mark.parametrize("kind", TARGETS)
def test_sound_rows_and_shifts_pass_and_other_scales_do_not(kind):
    schema = Schema(columns=[], datetimes=[], missing=[], headerless_names=[], separator=None)
    random = np.random.default_rng(0)

    def drawn(count, factor=1.0):
        mean = random.lognormal(0, 0.5, count)
        return Predicted(TARGETS[kind](random, mean) * factor, mean, np.ones(count))

    def alarms(count, factor):
        for _ in range(30):
            old, new = drawn(2000), drawn(count, factor)
            before = {"y": ColumnSummary.of(Rows(2000, {"y": old.y}), "y", schema)}
            rmse = METRICS["rmse"](*old)
            by_column = column_faults(before, Rows(count, {"y": new.y}), "y")
            yield any([*by_column, *target_faults("y", old, new, rmse, np.zeros(count, bool))])

    for count, factor in ((10, 1), (500, 1), (500, 1.3), (500, 0.7)):
        assert sum(alarms(count, factor)) <= 1, (count, factor)
    for factor in (10, 0.01, np.where(np.arange(500) < 22, 100, 1)):
        assert all(alarms(500, factor)), factor
