import json
import shutil
import socket
import sys
import time
import urllib.error
import urllib.request
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    QUICK,
    answers,
    background,
    csv_frame,
    daily,
    free_port,
    houses,
    runs,
    shell,
    wait_until,
)
from threadpoolctl import threadpool_info, threadpool_limits

import tabfit
from tabfit.cli.main import main
from tabfit.predictor.parallel import in_parallel
from tabfit.reading.frames import THREAD_ROWS, Frame
from tabfit.settings.schema import ReadingSettings

ROW = {"zone": "007", "opened": "03/07/2029", "beds": 2, "area": 81.5}


def table():
    return houses(500).assign(opened=daily()["date"].dt.strftime("%d/%m/%Y"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("trained")):
        table().to_csv("t.csv", index=False)
        assert (
            main(["train", "data.path=t.csv", "data.target=price", "split.by=random", *QUICK]) == 0
        )
        return folder / "mlartifacts/models" / runs()[0].data.tags["tabfit.model_id"] / "artifacts"


@pytest.fixture
def model(trained):
    shutil.copytree(trained, "results/model")
    table().to_csv("t.csv", index=False)
    return tabfit.load()


def test_predict_keeps_the_rows_and_reports_the_error(model, cli):
    result = cli("predict", "t.csv")
    found = csv_frame(result.out)
    pd.testing.assert_frame_equal(found[table().columns], table())
    assert found[["prediction", "lower", "upper"]].to_numpy() == pytest.approx(
        model.predict_frame(table()).to_numpy()
    )
    assert model.spec.run_id in result.err
    assert "Against 'price' in 500 rows" in result.err
    narrow = csv_frame(cli("predict", "t.csv", "--level", "0.5").out)
    assert (narrow["upper"] < found["upper"]).all()


def test_a_large_file_streams_in_order_to_parquet(model, cli):
    frame = pd.concat([table()] * 500, ignore_index=True).assign(n=range(250_000))
    frame.to_csv("large.csv", index=False)
    cli("predict", "large.csv", "--output", "out.parquet")
    found = pd.read_parquet("out.parquet")
    assert (found["n"].astype(int) == frame["n"]).all()
    assert found["prediction"].to_numpy() == pytest.approx(
        np.tile(model.predict(table()), 500), rel=1e-5
    )


def test_a_file_saved_differently_gives_the_same_answers(model, cli):
    other = (
        table()
        .assign(opened=daily()["date"], zone=table()["zone"].str.upper())
        .rename(columns=str.upper)
    )
    other.iloc[:, ::-1].to_csv("other.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    assert csv_frame(cli("predict", "other.csv").out)["prediction"].to_numpy() == pytest.approx(
        model.predict(table())
    )


def test_a_bad_row_leaves_no_output(model, cli):
    Path("out.csv").write_text("earlier")
    table().astype({"beds": str}).replace({"beds": {"3": "three"}}).to_csv("bad.csv", index=False)
    cli("predict", "bad.csv", "--output", "out.csv", fails="column 'beds': 'three'")
    assert not cli("predict", "bad.csv", fails="three").out
    cli("predict", "t.csv", "--output", "t.csv", fails="replace the input")
    assert Path("out.csv").read_text() == "earlier"
    assert not list(Path().glob(".*draft"))


def test_predicting_in_a_project_imports_nothing_for_training(model):
    Path("params.yaml").write_text("data: {path: table.csv, target: price}")
    heavy = {"mlflow", "torch", "hydra", "scipy", "sklearn"}
    code = f"from tabfit.cli.main import *; main(); print({heavy} & set(sys.modules))"
    said = shell(sys.executable, "-c", code, "predict", "t.csv", "-o", "out.csv")
    assert (said.splitlines()[0], Path("out.csv").exists()) == ("set()", True)


def test_an_output_does_not_replace_a_table_that_is_named_indirectly(model, cli, monkeypatch):
    monkeypatch.setenv("TABLE", "table.csv")
    Path("params.yaml").write_text("data: {path: '${oc.env:TABLE}', target: price}")
    cli("predict", "t.csv", "-o", "table.csv", fails="would replace")


def test_formulas_stay_text(model, cli):
    notes = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "-5.5", 'a,"b"']
    table()[:6].assign(**{"=note": notes, "prediction": 1}).to_csv("f.csv", index=False)
    found = csv_frame(cli("predict", "f.csv").out)
    assert found["'=note"].tolist() == ["'=1+1", "'@SUM(A1)", "'-2+3", "'+cmd", "-5.5", 'a,"b"']
    assert (found["prediction_input"] == 1).all()


def test_contributions_sum_to_the_prediction(model, cli):
    found = csv_frame(cli("predict", "t.csv", "--explain").out)
    contributions = found.filter(like="contribution")
    assert contributions.sum(axis=1).to_numpy() == pytest.approx(found["prediction"].to_numpy())
    assert np.polyfit(found["area"], found["contribution: area"], 1)[0] == pytest.approx(2, abs=0.1)


def test_drift_is_reported(model, cli):
    assert "Drifted" not in cli("predict", "t.csv").err
    table().assign(area=table()["area"] + 1500).replace({"zone": {"07": "yew"}}).to_csv(
        "d.csv", index=False
    )
    err = cli("predict", "d.csv").err
    for expected in (
        "never saw",
        "'yew'",
        "Outside the training range: 'area'",
        "Drifted from the training rows: ",
    ):
        assert expected in err


def post(url, body, kind="application/json"):
    data = (body if isinstance(body, str) else json.dumps(body)).encode()
    try:
        with urllib.request.urlopen(
            urllib.request.Request(f"{url}/invocations", data, {"Content-Type": kind})
        ) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            return error.code, json.load(error)


@pytest.mark.parametrize(
    "command",
    ["tabfit serve", "mlflow models serve -m results/model --env-manager local --host 127.0.0.1"],
)
def test_every_transport_gives_the_same_prediction(model, command):
    url = f"http://127.0.0.1:{(port := free_port())}"
    with background(*command.split(), "--port", port):
        wait_until(lambda: answers(f"{url}/ping"))
        for row in (ROW, ROW | {"beds": 2.5}, ROW | {"beds": None}, ROW | {"zone": "NA"}):
            expected = model.predict_frame([row]).to_dict("records")[0]
            split = {"columns": list(row), "data": [list(row.values())]}
            replies = [
                post(url, {"dataframe_records": [row]}),
                post(url, {"dataframe_split": split}),
            ]
            if command.startswith("tabfit"):
                replies += [
                    post(url, pd.DataFrame([row]).to_csv(index=False), "text/csv"),
                    post(url, {"inputs": row}),
                ]
            for status, reply in replies:
                assert (status, reply["predictions"]) == (200, [pytest.approx(expected)])
                warns = command.startswith("tabfit") and row["beds"] is None
                assert ("'beds' is blank in 1 row" in str(reply.get("warnings"))) == warns

        status, reply = post(url, {"dataframe_records": [ROW | {"area": "eighty"}]})
        assert (status, "'eighty' is not a number" in reply["message"]) == (400, True)
        for body in (
            "{",
            {"rows": []},
            {"dataframe_records": [{"beds": 2}]},
            {"dataframe_split": {"data": 1}},
        ):
            assert post(url, body)[0] == 400


def half_a_request(port):
    client = socket.create_connection(("127.0.0.1", port))
    client.sendall(
        b"POST /invocations HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
        b"Content-Length: 100\r\n\r\n{"
    )
    return client


def test_no_client_holds_up_the_server(model):
    url, small = f"http://127.0.0.1:{(port := free_port())}", {"dataframe_records": [ROW]}
    # Mostly reading, during which Python lets no other thread run.
    large = json.dumps(small | {"unused": "here"}).replace('"here"', f"[{'[1.5],' * 3_000_000}0]")
    with background("tabfit", "serve", "--port", port) as server, ThreadPoolExecutor() as pool:
        wait_until(lambda: answers(f"{url}/ping"))
        expected = post(url, small)
        with half_a_request(port):
            half_a_request(port).close()
            reply, busy = pool.submit(post, url, large), []
            while not reply.done():
                before = sum(server.cpu_times()[:2])  # Unlike the clock, not slowed by other tests.
                assert post(url, small) == expected
                busy.append(sum(server.cpu_times()[:2]) - before)
                time.sleep(0.02)
            assert reply.result() == expected
            assert max(busy) < 0.2
            status, refusal = post(url, large[:1_100_000])
            assert (status, "not valid JSON" in refusal["message"]) == (400, True)
            workers = server.children()
            server.terminate()
            server.wait(timeout=5)
    assert workers
    assert not any(worker.is_running() for worker in workers)
    _, disconnect, *rest = Path("background.log").read_text().splitlines()
    assert "disconnected" in disconnect
    assert len(rest) <= 1


def test_a_row_is_read_alike_alone_and_in_any_container(model):
    frame = table()[:12].drop(columns="price")
    frame.loc[1, "area"], frame.loc[2, "zone"], frame.loc[3, "opened"] = np.inf, None, None
    frame.loc[4, "zone"] = "new"
    expected = model.predict(frame)
    for at in range(len(frame)):
        row = frame.iloc[[at]]
        (record,) = row.to_dict("records")
        said = set()
        for X in (row, row.astype(object), row.astype("category"), [record], dict(row.iloc[0])):
            with warnings.catch_warnings(record=True, action="always") as caught:
                assert model.predict(X) == pytest.approx(expected[[at]])
            said.add(tuple(str(warning.message) for warning in caught))
        assert len(said) == 1
    for X in ([ROW | {"area": "x"}], pd.DataFrame([ROW | {"area": "x"}])):
        with pytest.raises(tabfit.TabfitError, match="The table, row 1, column 'area': 'x' is not"):
            model.predict(X)


def test_batches_on_threads_add_up_to_the_whole(model):
    frame = pd.concat([table()] * 120, ignore_index=True).astype({"zone": "category"})
    frame.loc[::1000, "area"] = 1e5
    with pytest.warns(tabfit.TabfitWarning, match=r"range: 'area' \(60 rows\)"):
        found = model.predict(frame)
    assert len(frame) > 2 * THREAD_ROWS
    assert found == pytest.approx(np.tile(model.predict(frame[:1000]), 60), rel=1e-5)


def test_the_first_batch_settles_the_decimal_mark_whichever_thread_is_first(model):
    frame = pd.DataFrame([ROW] * (THREAD_ROWS + 1))
    frame["area"] = ["81,5"] * THREAD_ROWS + ["1.250"]
    first, second = model.pending_batches(Frame(frame), ReadingSettings())
    with ThreadPoolExecutor() as pool:
        later = pool.submit(second)
        time.sleep(0.05)
        assert not later.done()
        first()
    assert later.result().rows.values["area"] == [1250]


def test_the_report_is_offline_small_and_escapes_text(cli):
    names = {"area": "<b>面积</b>", "beds": "$x$", "price": "$\\bad{ [€]"}
    houses(3000).replace({"zone": {"07": "<script>"}}).rename(columns=names).to_csv(
        "t.csv", index=False
    )
    cli("train", "model=linear", "data.path=t.csv", f"data.target={names['price']}")
    page = next(Path("mlartifacts").rglob("report.html")).read_text(encoding="utf-8")
    for present in (
        "&lt;b&gt;面积&lt;/b&gt;",
        "Verdict",
        "95% range",
        "Gradient boosting",
        "Coefficients",
        "The worst segments",
        "image/svg+xml",
    ):
        assert present in page
    for absent in ("<b>", "<script>", "http://", "https://"):
        assert absent not in page
    assert len(page) < 1_500_000


def test_inspect(cli):
    table().to_csv("t.csv", index=False)
    found = json.loads(cli("inspect", "t.csv", "--target", "price", "--json").out)
    assert [column["role"] for column in found["columns"]] == [
        "number",
        "number",
        "category",
        "target",
        "date",
    ]
    assert (
        found["rows"],
        found["columns"][1]["statistics"]["max"],
        found["head"][0]["opened"],
    ) == (500, 4, "2029-01-01")
    assert "500 rows × 5 columns" in cli("inspect", "t.csv").out
    cli("inspect", "absent.csv", fails="no file")


def test_each_series_of_a_panel_is_forecast(cli):
    months = pd.date_range("2025-01-31", periods=60, freq="ME")
    panel = pd.concat(
        daily(60, shop).assign(date=months, shop=shop, town=town)
        for shop, town in ((1, "North St."), (2, "SOUTH"))
    )
    panel.to_csv("panel.csv", index=False)
    cli(
        "train",
        "model=linear",
        "data.path=panel.csv",
        "data.target=temp",
        "features.lags=[1]",
        "features.lag_groups=[shop,town]",
    )
    found = csv_frame(cli("predict", "--model", "latest").out)
    assert found.iloc[:, :3].to_numpy().tolist() == [
        ["2030-01-31", 1, "North St."],
        ["2030-01-31", 2, "SOUTH"],
    ]
    assert found["prediction"].to_numpy() == pytest.approx(tabfit.load("latest").predict(found))


def test_an_output_keeps_its_link_and_its_privacy(model, cli):
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    cli("predict", "t.csv", "--output", "link.csv")
    assert "prediction" in Path("private.csv").read_text()
    assert Path("private.csv").stat().st_mode & 0o777 == 0o600


def test_blas_keeps_to_one_thread_until_the_last_caller_ends():
    def threads(_=None):
        numpy_blas = (pool for pool in threadpool_info() if "numpy" in pool["filepath"])
        return next(numpy_blas)["num_threads"]

    with threadpool_limits(2):
        first, second = (in_parallel(threads, iter(range(20))) for _ in range(2))
        found = [next(first), next(second), *first, *second]
        assert (set(found), threads()) == ({1}, 2)
