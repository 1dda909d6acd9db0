"""Users' own code. The files and commands are those of docs/extending.md."""

import json
import os
import pickle
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, ROOT, houses, run_onnx, runs, shell

import tabfit
from tabfit import Regressor, TabfitError
from tabfit.tracking.store import Store

PAGE = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
COMMANDS = [shlex.split(line)[1:] for line in re.findall(r"^tabfit train .*", PAGE, re.MULTILINE)]
X, Y = houses().drop(columns="price"), houses()["price"]
BROKEN = """
import torch
from pytorch_lightning import LightningModule
from torch import nn

class Wide(nn.Linear):
    def __init__(self, n_features):
        super().__init__(n_features, 2)

class Fixed(nn.Linear):
    def __init__(self, n_features):
        super().__init__(99, 1)

class Centred(nn.Linear):
    def __init__(self, n_features):
        super().__init__(n_features, 1)

    def forward(self, x):
        return super().forward(x - x.mean(0))

class Opaque(Centred):
    def forward(self, x):
        return x[:, 0] if x.sum() > 0 else x[:, 1]

class Manual(LightningModule):
    automatic_optimization = False

    def __init__(self, n_features):
        super().__init__()
        self.layer = nn.Linear(n_features, 1)

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch):
        (optimizer := self.optimizers()).zero_grad()
        self.manual_backward(((self(batch[0]) - batch[1]) ** 2).mean())
        optimizer.step()
        self.lr_schedulers().step()

    def validation_step(self, batch):
        self.log("val_mae", (self(batch[0]) - batch[1]).abs().mean())

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        steps = self.trainer.estimated_stepping_batches
        return [optimizer], [torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, steps)]
"""


@pytest.fixture(autouse=True)
def _documented_files(project):
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name.replace("params", "hooks")).write_text(text)
    Path("broken.py").write_text(BROKEN)


def test_a_network_is_tracked_and_predicts_without_its_file(cli):
    cli(*COMMANDS[0])
    (run,) = runs()
    assert run.data.metrics["test_rmse"] < 0.1 * run.data.metrics["baseline_mean_test_rmse"]
    assert run.data.metrics["test_coverage"] > 0.75
    assert run.data.params["model.network.width"] == "32"
    cli("export", "--onnx", "model.onnx", "--model", "latest")
    assert run_onnx("model.onnx", X) == pytest.approx(tabfit.load("latest").predict_frame(X), 1e-4)
    cli("promote")
    expected = tabfit.load("champion").predict(X)
    folder = Path("mlartifacts/models", run.data.tags["tabfit.model_id"], "artifacts")
    assert "onnxruntime==" in (folder / "requirements.txt").read_text()
    assert b"my_net.py" not in (folder / "weights.safetensors").read_bytes()

    Path("my_net.py").unlink()
    code = (
        f"import json, tabfit; print(json.dumps([*tabfit.load('{folder}').predict('houses.csv')]))"
    )
    assert json.loads(shell(sys.executable, "-c", code)) == pytest.approx(expected)


def test_a_lightning_module_keeps_its_step_and_takes_the_hooks(cli):
    Path("params.yaml").write_text(Path("params.yaml").read_text() + Path("hooks.yaml").read_text())
    cli(*COMMANDS[1], "split.folds=2", "trainer.callbacks.0.loss=20000")
    (run,) = runs()
    # With `y` of the wrong shape, its loss would broadcast and it would learn the mean.
    assert run.data.metrics["test_r2"] > 0.95
    assert {"smooth_l1", "lr-RMSprop", "train_loss", "val_loss"} <= run.data.metrics.keys()
    assert run.data.metrics["best_step"] < run.data.metrics["steps"]
    assert len(list(Path("logs").rglob("metrics.csv"))) == 2


@pytest.mark.parametrize("model", [["model=mlp"], ["model=linear", "model.optimizer=adam"]])
def test_lightnings_callbacks_and_logger_work_for_built_in_models(cli, model):
    Path("params.yaml").write_text(Path("params.yaml").read_text() + Path("hooks.yaml").read_text())
    cli("train", *model, "trainer.callbacks.0.loss=0", "+trainer.callbacks.1.min_delta=1e9")
    run = runs()[0].info.run_id
    curve = [point.value for point in Store().client.get_metric_history(run, "val_loss")]
    assert len(curve) == 4  # The first check, and EarlyStopping's patience.
    logged = pd.read_csv(next(Path("logs").rglob("metrics.csv")))
    assert logged["val_loss"].dropna().tolist() == pytest.approx(curve, rel=1e-5)
    rates = logged["lr-BatchedOptimizer"].dropna()
    assert rates.nunique() > 1
    assert 0.015 < rates.max() <= 0.03


def test_manual_optimisation_with_a_scheduler_and_a_validation_step():
    stop = {"_target_": "pytorch_lightning.callbacks.EarlyStopping", "monitor": "val_loss"}
    overrides = {"model.network._target_": "broken.Manual", "split.folds": 2, "model.effort": 1}
    model = Regressor("custom", overrides | {"trainer.callbacks": [stop]}).fit(X, Y)
    assert model.score(X, Y) > 0.95
    assert "val_mae" in model.curves_
    with pytest.raises(TabfitError, match="has a loss of its own"):
        Regressor("custom", overrides | {"model.loss": "gamma"}).fit(X, Y)


def test_a_model_checkpoint_saves_at_a_check():
    callback = {"_target_": "pytorch_lightning.callbacks.ModelCheckpoint", "dirpath": "kept"}
    Regressor("linear", {"trainer.callbacks": [callback]}).fit(X, Y)
    assert len(list(Path("kept").glob("*.ckpt"))) == 1


def test_a_metric_of_the_users_ranks_the_run(cli):
    assert "worst_tenth" in cli(*COMMANDS[2]).out
    metrics = runs()[0].data.metrics
    assert metrics["val_worst_tenth"] == pytest.approx(1.645 * 50, rel=0.2)
    assert metrics["baseline_mean_test_worst_tenth"] > 1000
    assert "val_worst_tenth" in cli("compare").out


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("null", "needs a _target_"),
        ("absent.Net", "cannot import absent.Net: ModuleNotFoundError"),
        ("torch.nn.Linear", "cannot build torch.nn.Linear: TypeError"),
        ("builtins.dict", "is no torch.nn.Module"),
        ("broken.Fixed", "fails on float32 [13, 6]"),
        ("broken.Wide", "returns [13, 2] for 13 rows"),
        ("broken.Centred", "depend on each row alone"),
        ("broken.Opaque", "cannot be exported to ONNX"),
    ],
)
def test_a_class_that_cannot_work_gets_one_line(target, message, capfd):
    with pytest.raises(TabfitError, match=r"^[^\n]+$") as error:
        Regressor("custom", [f"model.network._target_={target}"]).fit(X, Y)
    assert message in str(error.value)
    assert capfd.readouterr() == ("", "")


def test_a_custom_estimator_is_seeded_weighted_and_can_be_pickled():
    weight, state = np.where(X["zone"] == "NA", 1000, 1), torch.get_rng_state()
    overrides = {"model.network._target_": "my_net.Net", "split.by": "none", "model.effort": 1}
    first, second = (Regressor("custom", overrides).fit(X[["area"]], Y, weight) for _ in range(2))
    errors = first.predict(X) - Y
    assert (pickle.loads(pickle.dumps(first)).predict(X) == second.predict(X)).all()
    assert abs(errors[X["zone"] == "NA"].mean()) < 100 < errors.mean()
    assert (torch.get_rng_state() == state).all()


def test_sigterm_in_a_script_is_no_success():
    Path("stop.py").write_text(
        "import os, signal, pytorch_lightning as pl\n"
        "class Stop(pl.Callback):\n"
        "    def on_train_epoch_end(self, *_): os.kill(os.getpid(), signal.SIGTERM)\n"
    )
    code = (
        "import tabfit; tabfit.Regressor('linear', ['trainer.callbacks=[{_target_:stop.Stop}]'])"
        ".fit([[n % 7] for n in range(50)], range(50))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (
        128 + signal.SIGTERM,
        "Training was stopped by SIGTERM.\n",
    )


def test_training_leaves_the_process_as_it_was_and_ignores_slurms_checkpoint(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    torch.save({"state_dict": {}}, "hpc_ckpt_1.ckpt")
    environment = dict(os.environ)
    assert Regressor(overrides=[*QUICK, "trainer.deterministic=true"]).fit(X, Y).score(X, Y) > 0.9
    assert not torch.are_deterministic_algorithms_enabled()
    assert os.environ == environment
