import json
import multiprocessing
import os
import re
import shutil
import signal
import sqlite3
import sys
import threading
import traceback
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import mlflow
import numpy as np
import pytest
from helpers import (
    QUICK,
    background,
    daily,
    dataset,
    houses,
    kill_family,
    mlflow_server,
    runs,
    shell,
    wait_until,
)

import tabfit
from tabfit.cli.main import main
from tabfit.terminal import printable
from tabfit.tracking import mlflow_environment
from tabfit.tracking.runs import RunLog
from tabfit.tracking.store import Store, _create_database

LONG = [
    "model=plain_mlp",
    "model.epochs=500",
    "model.batch_size=16",
    "model.checks=50",
    "trainer.checkpoint_seconds=0.2",
]
INTERRUPTION = """
import os, signal
from pytorch_lightning import Callback

class Interruption(Callback):
    batches = 0

    def on_train_batch_end(self, *_):
        self.batches += 1
        if self.batches == 5 and "INTERRUPTION" in os.environ:
            signal.raise_signal(getattr(signal, os.environ["INTERRUPTION"]))
"""


def model_folder(run):
    return Path("mlartifacts/models", run.data.tags["tabfit.model_id"], "artifacts")


@contextmanager
def mock_server(status_of):
    """Its address. It answers a request with `status_of(request)`, or hangs up if that is None."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if status := status_of(self):
                self.send_response_only(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

        do_GET = do_POST = do_PUT = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_one_training_is_one_whole_run(project, cli):
    result = cli("train", "model.lr=0.03", *QUICK)
    assert len(result.out.splitlines()) < 10
    assert not result.err
    (run,) = runs()
    client, metrics = Store().client, run.data.metrics
    assert run.info.status == "FINISHED"
    assert re.match(r"mlp · price in houses.csv.* lr=0.03", run.info.run_name)
    assert (run.data.params["model.lr"], len(run.data.tags["tabfit.data_digest"])) == ("0.03", 32)
    assert len(client.get_metric_history(run.info.run_id, "val_loss")) >= 10
    assert {"config.yaml", "network.txt", "plots", "report.html"} <= {
        file.path for file in client.list_artifacts(run.info.run_id)
    }
    assert (
        metrics["baseline_linear_test_rmse"]
        < metrics["baseline_boosting_test_rmse"]
        < metrics["baseline_mean_test_rmse"]
    )

    test = houses().iloc[dataset(houses()).test_rows]
    assert metrics["test_rmse"] == pytest.approx(
        np.sqrt(np.mean((tabfit.load(run.info.run_id).predict(test) - test["price"]) ** 2))
    )


def test_the_model_folder_stands_alone(project, cli, tmp_path_factory):
    cli("train", "model=linear")
    folder = shutil.copytree(model_folder(runs()[0]), tmp_path_factory.mktemp("away") / "model")
    assert {file.suffix for file in folder.rglob("*.*")} == {
        ".json",
        ".safetensors",
        ".yaml",
        ".txt",
        ".md",
        ".py",
        ".zip",
    }
    assert not re.search(r"tabfit|\+cpu", (folder / "requirements.txt").read_text())
    model = mlflow.pyfunc.load_model(str(folder))
    assert model.input_example["area"][0] not in set(houses()["area"])
    assert model.metadata.get_input_schema().input_names() == ["area", "beds", "zone"]


def test_a_forecast_is_refitted_with_the_test_rows(cli):
    daily().to_csv("daily.csv", index=False)
    out = cli(
        "train", "model=linear", "data.path=daily.csv", "data.target=temp", "features.lags=[1,2]"
    ).out
    assert "refitted" in out
    assert "the previous value" in out
    assert cli("predict", "--model", "latest").out.splitlines()[1].startswith("2030-05-16,")


def test_a_leak_is_named_everywhere(project, cli):
    houses().eval("twice = 2 * price").to_csv("houses.csv", index=False)
    assert 'data.drop=["twice"]' in cli("train", "model=linear").out
    (run,) = runs()
    assert "twice" in run.data.tags["tabfit.warning"]
    assert (
        "can be computed from"
        in Path("mlartifacts", run.info.run_id, "artifacts/report.html").read_text()
    )


def test_a_moved_project_keeps_its_runs(tmp_path, cli, monkeypatch):
    (old := tmp_path / "old ü").mkdir()
    monkeypatch.chdir(old)
    houses().to_csv("h.csv", index=False)
    train = ["train", "model=linear", "data.path=h.csv", "data.target=price"]
    cli(*train)
    cli("promote")
    expected = cli("predict", "h.csv", "--model", "latest").out
    monkeypatch.chdir(old.rename(tmp_path / "new"))
    cli(*train, "model.weight_decay=100")
    for reference in (
        "champion",
        "models:/tabfit@champion",
        "models:/tabfit/1",
        runs()[1].info.run_id[:8],
    ):
        assert cli("predict", "h.csv", "--model", reference).out == expected
    assert not old.exists()


def test_a_deleted_experiment_is_named_before_training(project, cli):
    store = Store()
    store.client.delete_experiment(store.experiment_id("tabfit"))
    cli("train", fails="was deleted")


def test_six_runs_start_at_once_without_a_store(project, monkeypatch, no_reports):
    def train():
        sys.exit(main(["train", "model=linear"]))

    # Forks have the libraries loaded, so they reach the store together.
    monkeypatch.setattr("tabfit.tracking.store._create_database", _create_database)
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=train, daemon=True) for _ in range(6)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(200)
    assert [process.exitcode for process in processes] == [0] * 6
    assert [(run.info.status, run.info.experiment_id) for run in runs()] == [("FINISHED", "1")] * 6


def test_a_failed_training_is_marked(project, cli):
    cli("train", *QUICK, "model.lr=1e12", fails="diverged")
    assert runs()[0].info.status == "FAILED"
    cli("predict", "houses.csv", "--model", "latest", fails="no run")


@pytest.fixture
def interruptible(project):
    """A command whose training sends itself the signal in INTERRUPTION, at its fifth batch."""
    Path("interruption.py").write_text(INTERRUPTION)
    model = ["model=plain_mlp", "model.epochs=40", "model.batch_size=16", "model.checks=20"]
    callback = "trainer.callbacks=[{_target_:interruption.Interruption}]"
    # A shell starts its background jobs with SIGINT ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield ["train", *model, "trainer.checkpoint_seconds=0", callback]
    signal.signal(signal.SIGINT, inherited)


def test_interrupted_training_resumes_in_its_run_to_the_same_result(
    interruptible, cli, monkeypatch
):
    # So that the run has points from beyond its checkpoint, which must not be logged twice.
    monkeypatch.setattr("tabfit.tracking.runs.FLUSH_SECONDS", 0)
    for name, status in (("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)):
        monkeypatch.setenv("INTERRUPTION", name)
        if name == "SIGINT":
            assert main(interruptible) == status
        else:
            with background("tabfit", *interruptible) as process:
                assert process.wait(120) == status
        assert [run.info.status for run in runs()] == ["KILLED"]
    assert "Traceback" not in Path("background.log").read_text()

    monkeypatch.delenv("INTERRUPTION")
    assert "Resuming" in cli(*interruptible).err
    cli(*interruptible)
    whole, resumed = runs()
    assert resumed.data.metrics["test_rmse"] == whole.data.metrics["test_rmse"]
    curves = [
        [
            (point.step, point.value)
            for point in Store().client.get_metric_history(run.info.run_id, "val_loss")
        ]
        for run in (whole, resumed)
    ]
    assert sorted(curves[0]) == sorted(curves[1])


def test_a_damaged_checkpoint_is_dropped(interruptible, cli, monkeypatch):
    monkeypatch.setenv("INTERRUPTION", "SIGINT")
    main(interruptible)
    monkeypatch.delenv("INTERRUPTION")
    (checkpoint,) = Path(".tabfit/checkpoints").glob("*.ckpt")
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    assert "is damaged, so that training starts again" in cli(*interruptible).err
    assert [run.info.status for run in runs()] == ["FINISHED", "KILLED"]


@pytest.mark.parametrize("content", [b"", b"not a database" * 100], ids=["empty", "overwritten"])
def test_a_damaged_store_is_named(project, cli, content):
    Path("mlflow.db").write_bytes(content)
    cli("compare", fails="mlflow.db is damaged")


def test_a_lost_model_never_becomes_the_champion(project, cli):
    cli("train", "model=linear", "model.weight_decay=1000")
    cli("promote")
    cli("train", "model=linear")
    shutil.rmtree(model_folder(runs()[0]))
    cli("promote", fails="is gone from")
    assert tabfit.load("champion").spec.run_id == runs()[1].info.run_id


def test_a_sweep_keeps_its_trials_when_the_server_hangs(project, monkeypatch):
    with mlflow_server(project / "server") as (url, server):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        with background("tabfit", "train", "-m", *LONG, "seed=0,1") as sweep:
            wait_until(lambda: list(Path(".tabfit").glob("arrays*/x.npy")))
            for process in (server, *server.children(recursive=True)):
                process.suspend()
            assert sweep.wait(90) == 1
    assert "recorded in the project's own store" in Path("background.log").read_text()
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert [run.info.status for run in runs()] == ["FINISHED"] * 2


def test_a_tracking_server_that_works_then_fails(project, cli, monkeypatch):
    with mlflow_server(project / "server") as (url, server):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        cli("train", "-m", "model=linear", "model.weight_decay=1,100")
        cli("promote")
        assert (
            "prediction" in cli("predict", "houses.csv", "--model", "models:/tabfit@champion").out
        )
        assert not Path("mlflow.db").exists()

        with background("tabfit", "train", *LONG) as training:
            wait_until(lambda: list(Path(".tabfit/checkpoints").glob("*.ckpt")))
            kill_family(server)
            assert training.wait(120) == 0
    assert "project's own store" in Path("background.log").read_text()
    cli("train", fails="does not answer")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert len(tabfit.load("latest").predict(houses())) == 240


@pytest.mark.parametrize(
    "fixture", sorted(Path(__file__).parent.glob("formats/[0-9]*")), ids=lambda path: path.name
)
def test_every_format_version_still_predicts(fixture):
    expected = json.loads((fixture / "expected.json").read_text(encoding="utf-8"))
    found = tabfit.load(fixture).predict_frame(expected["rows"])
    assert found.to_numpy() == pytest.approx(np.array(expected["outputs"]), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("weights.safetensors", lambda content: content[:-9] + b"\x01" + content[-8:], "damaged"),
        ("tabfit.json", lambda content: content[:500], "damaged"),
        (
            "tabfit.json",
            lambda content: content.replace(b'"format_version": 1', b'"format_version": 99'),
            "Upgrade tabfit",
        ),
    ],
)
def test_a_damaged_or_newer_model_is_named(name, change, message):
    folder = Path(shutil.copytree(Path(__file__).parent / "formats" / "1", "model"))
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(tabfit.TabfitError, match=message):
        tabfit.load(folder)


def test_telemetry_is_off_unless_turned_on(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    with mlflow_environment():
        assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "false"
    del os.environ["MLFLOW_DISABLE_TELEMETRY"]
    with mlflow_environment():
        assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"


@pytest.mark.parametrize("sweep", [[], ["-m", "model.weight_decay=0.1,1"]], ids=["one", "sweep"])
def test_refused_uploads_lose_no_model(project, cli, monkeypatch, sweep):
    train, trials = ["train", "model=linear", *sweep], 2 if sweep else 1
    Store()
    shutil.copyfile("mlflow.db", "team.db")
    allowed = []

    def status_of(request):
        return 200 if request.command == "PUT" and allowed and allowed.pop() else 403

    with mock_server(status_of) as address, monkeypatch.context() as team:
        team.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project / 'team.db'}")
        Store().client.create_experiment("tabfit", f"http://{address}/files")
        assert "403" in cli(*train, fails="Nothing was trained").err
        allowed.append(True)  # Only the check before training passes.
        result = cli(*train, fails="own store" if sweep else None)
        assert re.search("403.*recorded in the project's own store", result.err)
    assert [len(tabfit.load(run.info.run_id).predict(houses())) for run in runs()] == [240] * trials
    assert not list(Path(".tabfit/unrecorded").iterdir())


@pytest.mark.parametrize("sweep", [[], ["-m", "model.weight_decay=0.1,1"]], ids=["one", "sweep"])
def test_a_failing_local_store_loses_no_model(project, cli, monkeypatch, sweep):
    def fail(*_):
        raise sqlite3.OperationalError("database is locked")

    monkeypatch.setattr(RunLog, "log_model", fail)
    monkeypatch.setattr(RunLog, "log_curves", fail)
    monkeypatch.setattr("tabfit.tracking.runs.FLUSH_SECONDS", 0)
    err = cli("train", *QUICK, *sweep, fails="database is locked").err
    assert sweep or "its model is saved in a folder" in err
    kept = re.findall("--model takes it: (.+)", err)
    assert [len(tabfit.load(folder).predict(houses())) for folder in kept] == [240] * (
        1 + bool(sweep)
    )


def test_a_store_without_its_package_is_found_out_before_training(project, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)  # So that nothing can reach for the network.
    Store().client.create_experiment("tabfit", "s3://bucket/models")
    assert "needs the package boto3" in cli("train", fails="Nothing was trained").err


@pytest.mark.parametrize("password", ["s3cret", "s3cret/@#s3cret"])
def test_a_servers_password_is_sent_and_never_shown(project, cli, monkeypatch, password):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    sent = set()

    def status_of(request):
        sent.add(request.headers["Authorization"])
        return 200 if request.path == "/health" else None

    with mock_server(status_of) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:{password}@{address}")
        for command in ("train", "compare", "promote"):
            assert "s3cret" not in cli(command, fails="run store failed").err
        with pytest.raises(tabfit.TabfitError) as error:
            tabfit.load("champion")
        assert "s3cret" not in "".join(traceback.format_exception(error.value))
    assert sent == {f"Basic {b64encode(f'ada:{password}'.encode()).decode()}"}
    for scheme in ("nosuch://", "postgresql+nosuch://", ""):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{scheme}ada:{password}@{address}/runs")
        assert "s3cret" not in cli("compare", fails="Error").err


def test_no_password_reaches_the_terminal_or_a_run(cli):
    text = "at mysql://ada:s3cret@127.0.0.1/x or odbc://127.0.0.1/?uid=ada&PWD=s3cret&x=1"
    assert printable(text) == text.replace("s3cret", "***")
    for harmless in ("http://127.0.0.1:5000/models:/a@champion", "models:/a@champion", "a@b.c"):
        assert printable(harmless) == harmless

    assert "s3cret" not in cli("train", "data.path=s3://ada:s3cret@x/t.csv", fails="no file").err

    store = Store()
    run = RunLog.start(store, store.experiment_id("tabfit"), text, {"note": text})
    run.log(params={"trainer.logger": [{"uri": text}]})
    run.log_texts({"config.yaml": text})
    with pytest.raises(RuntimeError), run.active():
        raise RuntimeError(text)
    assert "***" in store.run(run.id).data.tags["tabfit.error"]
    files = [Path("mlflow.db"), *Path("mlartifacts").rglob("*.yaml")]
    assert [b"s3cret" in file.read_bytes() for file in files] == [False, False]


def test_loading_leaves_the_callers_process_as_it_was(project, cli, monkeypatch):
    cli("train", "model=linear")
    monkeypatch.delenv("MLFLOW_LOGGING_LEVEL")
    code = """if True:
        import logging, os, sys, torch
        import mlflow
        def state():
            names = ("", "mlflow", "alembic", "sqlalchemy.engine")
            levels = [logging.getLogger(name).level for name in names]
            return {*os.environ.items(), *zip(names, levels), *sys.path}
        before = state()
        import tabfit
        tabfit.load("latest")
        assert state() == before, state() ^ before"""
    assert shell(sys.executable, "-c", code) == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_waits_for_a_write_to_the_local_store(number):
    store = Store()
    run = RunLog.start(store, store.experiment_id("tabfit"), "run", {})
    before = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), store.writing():
            signal.raise_signal(number)
            run.tag("written", "yes")
    finally:
        signal.signal(number, before)
    assert store.run(run.id).data.tags["written"] == "yes"
