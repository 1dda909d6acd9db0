import re
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import (
    QUICK,
    background,
    dataset,
    free_port,
    houses,
    kill_family,
    runs,
    settings,
    shell,
    wait_until,
)
from pytorch_lightning import LightningModule

import tabfit
from tabfit.settings.compose import Composer
from tabfit.sweeps.stacks import Trial, form_stacks
from tabfit.sweeps.workers import LocalWorkers
from tabfit.tracking.store import Store

CHILD = "tags.`mlflow.parentRunId` != ''"


@pytest.fixture
def sweep(cli):
    """Run a sweep, and return all that it printed."""

    def run(*arguments, **expectation):
        result = cli("train", "-m", *arguments, **expectation)
        return result.out + result.err

    return run


def test_only_like_trials_share_a_stack():
    trials = [
        Trial(settings(f"seed={seed}", f"model.layers=[{width}]"), {})
        for width in (8, 16)
        for seed in range(4)
    ]
    data = dataset(houses())
    assert [len(stack) for stack in form_stacks(trials, data, 2, 500, False)] == [4, 4]
    assert [len(stack) for stack in form_stacks(trials[:4], data, 2, 500, False)] == [2, 2]
    assert len(form_stacks(trials, data, 2, 0.01, False)) == 8


def test_a_sweep_from_trials_to_champion(project, cli, sweep):
    out = sweep(*QUICK, "model.lr=0.003,1e12,0.03", "seed=0,1")
    assert "Failed: lr=1e+12 seed=0" in out
    trials = runs(CHILD, "attributes.status = 'FINISHED'")
    assert sorted(run.info.run_name for run in trials) == [
        f"lr={lr} seed={seed}" for lr in (0.003, 0.03) for seed in (0, 1)
    ]
    best = min(trials, key=lambda run: run.data.metrics["val_rmse"])
    client = Store().client
    for run in trials:
        assert len(tabfit.load(run.info.run_id).predict(houses())) == 240
        assert len(client.get_metric_history(run.info.run_id, "train_loss")) > 5
        assert (
            "report.html" in {file.path for file in client.list_artifacts(run.info.run_id)}
        ) == (run is best)

    assert "Skipped 4 trials" in sweep(*QUICK, "model.lr=0.003,0.03,0.01", "seed=0,1")
    trials = runs(CHILD, "attributes.status = 'FINISHED'")
    assert len(trials) == 6
    best, *_, worst = sorted(trials, key=lambda run: run.data.metrics["val_rmse"])
    assert re.search(rf"^1 +{best.info.run_id[:8]}", cli("compare").out, re.MULTILINE)
    parent = runs("tags.`tabfit.sweep` != ''")[0]
    assert {run.data.tags["mlflow.parentRunId"] for run in trials} == {parent.info.run_id}
    assert [run for run in trials if "tabfit.is_winner" in run.data.tags] == [best]
    assert parent.data.tags["tabfit.winner_name"] == best.info.run_name
    assert parent.data.metrics["val_rmse"] == best.data.metrics["val_rmse"]
    assert (
        ": 6 runs."
        in Path(client.download_artifacts(parent.info.run_id, "ranking.txt")).read_text()
    )
    assert best.info.run_id in cli("promote").out
    cli("promote", worst.info.run_id, fails="loses to the champion")
    assert (
        tabfit.load("champion").spec.run_id == tabfit.load("latest").spec.run_id == best.info.run_id
    )
    cli("promote", worst.info.run_id, "--force")
    assert tabfit.load("champion").spec.run_id == worst.info.run_id

    cli("adopt")
    adopted = Composer(project).compose()
    assert (str(adopted.model.lr), str(adopted.seed)) == (
        best.data.params["model.lr"],
        best.data.params["seed"],
    )
    cli("train")
    assert runs()[0].data.metrics["val_rmse"] == pytest.approx(
        best.data.metrics["val_rmse"], rel=0.02
    )
    assert runs()[0].info.run_id in cli("promote").out  # The newest work, not the last sweep.


def test_runs_on_other_data_are_ranked_apart(project, cli, sweep):
    houses(seed=1).to_csv("Größe.csv", index=False)
    sweep(
        "model=linear,plain_mlp",
        "model.epochs=2",
        "data.path=houses.csv,Größe.csv",
        "features.scaling=robust,quantile",
    )
    assert cli("compare").out.count(": 4 runs.") == 2
    cli("promote", fails="a winner for each table")


def test_a_model_that_loses_to_the_mean_is_declined(project, cli):
    cli(
        "train",
        "model=plain_mlp",
        "model.scale_target=false",
        "model.adjust_predictions=false",
        "model.epochs=1",
    )
    cli("promote", fails="loses to the mean")


def test_a_mistyped_sweep_starts_nothing(project, cli):
    cli("train", "-m", "model.lrr=1,2", fails="Did you mean 'model.lr'")
    cli("train", "-m", "model.lr=interval(0.1,1)", fails="hydra/sweeper=optuna")
    cli("train", "-m", "model=linear,mpl", fails="Did you mean 'mlp'")
    cli("train", "-m", "model.activation=relu,rulu", fails="cannot be 'rulu'")
    cli("train", "-m", "seed=0,1", "metric=rsme", fails="Did you mean 'rmse'")
    cli("train", "-m", "seed=0,1", "hydra/launcher=desk", fails="dask")
    search = ["train", "-m", "hydra/sweeper=optuna", "model.loss=quantile"]
    cli(*search, "model.quantile=choice(0.1,0.9)", fails="ranks by one figure")
    assert not Path("mlflow.db").exists()


def test_a_search_is_stored_and_resumes(project, sweep):
    search = [
        "hydra/sweeper=optuna",
        "hydra.sweeper.batch_size=3",
        "model.effort=0.2",
        "model.lr=tag(log,interval(0.001,0.1))",
        "model.channels=range(1,4)",
        "model.layers=choice([8],[8,8])",
    ]
    sweep(*search, "hydra.sweeper.n_trials=3")
    assert "Skipped 3 trials" in sweep(*search, "hydra.sweeper.n_trials=5")
    trials = runs(CHILD)
    assert len({run.data.params["model.lr"] for run in trials}) == len(trials) == 5
    assert len({run.data.tags["mlflow.parentRunId"] for run in trials}) == 1


@pytest.mark.parametrize("model", ["mlp", "linear"])
def test_each_model_ships_a_search_space(project, sweep, model):
    assert "2 runs" in sweep("hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", f"model={model}")


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_hydras_own_launchers(project, launcher):
    arguments = [
        f"hydra/launcher={launcher}",
        "model=linear",
        "model.weight_decay=${split.folds},100",
    ]
    assert "2 runs" in shell("tabfit", "train", "-m", *arguments)
    assert len(runs(CHILD, "attributes.status = 'FINISHED'")) == 2


def test_a_dask_workers_death_loses_no_trial(project, tmp_path_factory):
    from distributed import Client

    address, away = f"tcp://127.0.0.1:{(port := free_port())}", tmp_path_factory.mktemp("workers")
    dask, local = (
        [sys.executable, "-m", "dask"],
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    with ExitStack() as stack:
        stack.enter_context(background(*dask, "scheduler", "--port", port, *local, cwd=away))
        workers = [
            stack.enter_context(
                background(
                    *dask, "worker", address, "--nthreads", 1, "--no-nanny", *local, cwd=away
                )
            )
            for _ in range(2)
        ]
        client = stack.enter_context(Client(address, timeout=60))
        client.wait_for_workers(2)
        arguments = ["hydra/launcher=dask", f"hydra.launcher.address={address}", "seed=range(4)"]
        # The workers have no copy of this file.
        Path("scores.py").write_text("def worst(y, found): return abs(y - found).max()")
        arguments.append("metric=scores.worst")
        process = stack.enter_context(
            background("tabfit", "train", "-m", *arguments, log="sweep.log")
        )
        wait_until(
            lambda: all(
                any("train" in str(key) for key in keys) for keys in client.processing().values()
            )
        )
        kill_family(workers[0])
        assert process.wait(200) == 0, Path("sweep.log").read_text()
    assert sorted((run.data.params["seed"], run.info.status) for run in runs(CHILD)) == [
        (seed, "FINISHED") for seed in "0123"
    ]
    assert all("val_worst" in run.data.metrics for run in runs(CHILD))
    assert not (away / "mlflow.db").exists()


def test_a_scheduler_without_tabfit_is_named(project, sweep):
    code = f"""if True:
        import sys, time
        from distributed import LocalCluster
        sys.modules["tabfit"] = None
        cluster = LocalCluster(
            n_workers=1, processes=False, protocol="tcp", host="127.0.0.1",
            scheduler_port={(port := free_port())}, dashboard_address="127.0.0.1:0",
        )
        open("ready", "w").close()
        time.sleep(200)"""
    with background(sys.executable, "-c", code):
        wait_until(Path("ready").exists)
        launcher = ["hydra/launcher=dask", f"hydra.launcher.address=tcp://127.0.0.1:{port}"]
        sweep(*launcher, "seed=0,1", fails="tabfit is not installed on the scheduler")


def test_an_unfinished_sweep_has_no_winner(project, cli):
    sweep = ["train", "-m", "model=linear", "model.weight_decay=1,1000"]
    cli(*sweep)
    Store().client.set_terminated(runs("tags.`tabfit.sweep` != ''")[0].info.run_id, "KILLED")
    cli("promote", fails="has not finished")
    cli("predict", "houses.csv", "--model", "latest", fails="has not finished")
    cli(*sweep)
    assert "weight_decay=1 " in cli("promote").out


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_signal_to_a_worker_ends_the_sweep_with_its_cause(project, sweep, monkeypatch, name):
    # From inside Lightning's loop, where its own handler of SIGTERM is in place.
    def signal_itself(*_):
        signal.raise_signal(getattr(signal, name))

    monkeypatch.setattr(LightningModule, "on_train_batch_end", signal_itself)
    sweep(*QUICK, "seed=0,1", fails=f"A worker was stopped by {name}")
    assert [run.info.status for run in runs()] == ["FAILED"]


def test_only_a_gpu_that_is_named_is_taken(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    for accelerator, expected in (("auto", (False, 2)), ("gpu", (True, 1))):
        with LocalWorkers({"accelerator": accelerator, "devices": 1}, None, 500) as workers:
            assert (workers.on_gpu, workers.count) == expected
