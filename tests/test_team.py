"""Projects that share one real MLflow server, which also stores their files."""

import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import (
    ROOT,
    answers,
    background,
    free_port,
    houses,
    mlflow_server,
    runs,
    shell,
    wait_until,
)

import tabfit
from tabfit.cli.main import main
from tabfit.settings.params import write_params
from tabfit.tracking.store import Store


@contextmanager
def postgresql():
    """The URI of a new database."""
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := shutil.which("initdb") or (debians and debians[-1])):
        pytest.skip("PostgreSQL is not installed")
    programs, port = Path(initdb).resolve().parent, str(free_port())
    user = "nobody" if os.getuid() == 0 else None  # It refuses to run as root.
    with TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = [
            "--username=mlflow",
            "--auth=trust",
            "--no-sync",
            "--encoding=UTF8",
            "--no-locale",
        ]
        subprocess.run([initdb, *options, folder], user=user, cwd=folder, check=True)
        options = ["-D", folder, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with background(programs / "postgres", *options, cwd=folder, user=user) as process:
            is_ready = [programs / "pg_isready", "--quiet", "-h", "127.0.0.1", "-p", port]
            wait_until(lambda: subprocess.run(is_ready).returncode == 0)
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"
            process.send_signal(3)  # On SIGQUIT it frees its shared memory at once.
            process.wait(30)


@pytest.fixture(scope="module")
def on_sqlite(tmp_path_factory):
    with ExitStack() as stack:
        with chdir(folder := tmp_path_factory.mktemp("team")):
            url, _ = stack.enter_context(mlflow_server(folder / "server"))
        yield url


@pytest.fixture
def on_postgresql(tmp_path):
    with postgresql() as store, mlflow_server(tmp_path / "server", store) as (url, _):
        yield url


@pytest.mark.parametrize(
    ("backend", "months"), [("on_sqlite", range(1, 13)), ("on_postgresql", [3, 5, 8])]
)
def test_twelve_months_with_two_projects(backend, months, request, cli, monkeypatch, no_reports):
    """Month 3 has prices in cents, month 6 a blank column, and from month 8 all cost more."""
    server = request.getfixturevalue(backend)
    monkeypatch.setattr("tabfit.cli.evaluate.page", lambda *_: "")  # Its plots are slow.

    def month(number, rows=100):
        return houses(rows, seed=number).eval(f"price = price * {1.2 if number >= 8 else 1}")

    def true_error(model, number):
        future = houses(3000, seed=99).eval(f"price = price * {1.2 if number >= 8 else 1}")
        return np.sqrt(np.mean((model.predict(future) - future["price"]) ** 2))

    def train(*frames):
        pd.concat(frames).to_csv("data/t.csv", index=False)
        return cli("train").out.split()[-1]

    # Both folders, tables and targets have the same names.
    table, champions = [month(0, 200)], {}
    table[0].to_csv("t.csv", index=False)
    for team in ("a", "b"):
        settings = ["model=linear", f"tracking.uri={server}"]
        cli("init", f"{team}/model", "--data", "t.csv", "--target", "price", *settings)
        with chdir(f"{team}/model"):
            champions[team] = train(*table)
            cli("promote")

    spoiled = {3: month(3).eval("price = price * 100"), 6: month(6).assign(area=np.nan)}
    decayed, errors = [], {}
    with chdir("a/model"):
        champion = tabfit.load("champion")
    for number in months:
        with chdir("a/model"):
            (new := spoiled.get(number, month(number))).to_csv("new.csv", index=False)
            if main(["evaluate", "new.csv", "--model", "champion"]) == 3:
                decayed.append(number)
            before, latest = true_error(champion, number), train(*table, new)
            if number == 5:  # The other project's work is now the newest on the server.
                with chdir("../../b/model"):
                    train(month(50, 300))
            if number in spoiled:
                column = "'price' is on another scale" if number == 3 else "'area' has gone blank"
                cli("promote", "--if-better", fails=column)
            else:
                out = cli("promote", "--if-better").out
                assert ("The world has shifted" in out) == (number in decayed)
                assert number != 8 or latest in out
            table.append(month(number))  # A spoiled month is exported again.
            errors[number] = true_error(champion := tabfit.load("champion"), number)
            assert errors[number] <= before * 1.01  # Two fits of one table differ by more.
            assert number != 8 or errors[8] < 0.95 * before
    assert decayed[:3] == [number for number in (3, 6, 8) if number in months]
    assert 12 not in months or errors[12] < 0.75 * errors[8]

    with chdir("b/model"):
        assert tabfit.load("champion").spec.run_id == champions["b"]
        assert len(re.findall(r"^1 +\w{8} ", cli("compare").out, re.MULTILINE)) == len(runs()) == 2
    with chdir("a/model"):
        cli("promote", "previous")
        assert true_error(tabfit.load("champion"), 12) > errors[months[-1]]
        assert not Path("mlflow.db").exists()
        assert runs()[0].info.artifact_uri.startswith("mlflow-artifacts:")


def test_the_manuals_job_in_a_colleagues_clone(on_sqlite, tmp_path, cli, monkeypatch):
    houses(300).to_csv("houses.csv", index=False)
    cli("init", "p", "--data", "houses.csv", "--target", "price", "model=linear")
    monkeypatch.chdir("p")
    Path("export.sh").write_text(f'cat "{tmp_path}/$1.csv"\n')
    with Path(".dvc/config").open("a") as config:
        config.write(f"    remote = shelf\n['remote \"shelf\"']\n    url = {tmp_path}/shelf\n")
    Path(".dvc/config.local").write_text("[cache]\n    type = symlink\n")
    shell("sh", "-ec", "dvc repro; dvc push; git add .; git commit -qm Train")
    first = tabfit.load().spec.run_id
    assert len(mlflow.pyfunc.load_model("results/model").predict(houses(3))) == 3

    # The server is named only now, so it has never heard of the run.
    shell("git", "clone", "-q", "--bare", ".", tmp_path / "origin")
    shell("git", "clone", "-q", tmp_path / "origin", tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    write_params(Path("params.yaml"), Path("params.yaml"), {"tracking.uri": on_sqlite})
    shell("dvc", "pull")
    assert "Recorded the pipeline's model" in cli("compare").err
    assert not cli("promote").err
    (run,) = runs()
    assert run.data.metrics.items() >= json.loads(Path("results/metrics.json").read_text()).items()
    assert "report.html" in [file.path for file in Store().client.list_artifacts(run.info.run_id)]
    assert tabfit.load(first).spec.run_id == tabfit.load("champion").spec.run_id == run.info.run_id

    dearer = houses(200, seed=1).eval("price = price * 1.2")
    dearer.to_csv(tmp_path / "last-month.csv", index=False)
    pd.concat([houses(300), dearer]).to_csv(tmp_path / "all.csv", index=False)
    page = (ROOT / "docs/monitoring.md").read_text(encoding="utf-8")
    steps = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])["jobs"]["retrain"]
    scripts = [step["run"] for step in steps["steps"] if step.get("name", "Install") != "Install"]
    out = "".join(shell("bash", "-ec", script) for script in scripts)
    assert re.search("(?s)decayed.*The world has shifted.*version 2", out, re.IGNORECASE)
    assert shell("git", "-C", tmp_path / "origin", "log", "-1", "--format=%s") == "Retrain\n"
    cli(*shlex.split(re.search("run `tabfit (promote .+?)`", page)[1]))
    assert tabfit.load("champion").spec.run_id == run.info.run_id


@pytest.mark.parametrize("is_shared", [False, True], ids=["own", "shared"])
def test_runs_are_found_among_a_thousand_experiments(
    project, cli, monkeypatch, no_reports, is_shared
):

    Store()
    if is_shared:
        database = shutil.copyfile("mlflow.db", "team.db")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    cli("train", "model=linear", "tracking.experiment=team/prices")
    with sqlite3.connect("team.db" if is_shared else "mlflow.db") as connection:
        connection.executemany(
            "INSERT INTO experiments (name, artifact_location, lifecycle_stage, creation_time) "
            "VALUES (?, '', 'active', 9e15)",
            [[f"other {number}"] for number in range(1001)],
        )
    assert ": 1 run." in cli("compare").out
    assert "models:/team-prices@champion" in cli("promote").out
    for reference in ("models:/team/prices@champion", "champion"):
        assert tabfit.load(reference).spec.run_id == runs()[0].info.run_id


def test_the_link_of_the_ui_works_when_it_is_printed(project):
    with background("tabfit", "ui", "--port", free_port()):
        log = Path("background.log")
        link = wait_until(lambda: re.search(r"http://127\S+", log.read_text()))[0]
        assert answers(link) and link.endswith("workflowType=machine_learning")
