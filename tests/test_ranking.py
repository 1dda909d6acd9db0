"""One metric ranks sweeps, searches, `compare` and `promote`."""

import re
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from helpers import runs

from tabfit.settings.compose import Composer

TRIAL = "tags.`mlflow.parentRunId` != ''"


@pytest.fixture(autouse=True)
def _skewed_table():
    """Its mean, median and upper quantile lie far apart, so the metrics disagree."""
    random = np.random.default_rng(0)
    x = random.uniform(0, 1, 400)
    pd.DataFrame({"x": x, "y": 5 * x + random.lognormal(0, 1, 400)}).to_csv("t.csv", index=False)
    Path("params.yaml").write_text("data: {path: t.csv, target: y}\nmodel: {name: linear}\n")


def best(figure, among):
    return min(among, key=lambda run: run.data.metrics[figure]).info.run_id


def first_ranked(out):
    return re.findall(r"^1 +(\w{8}) ", out, re.MULTILINE)


def test_quantile_models_are_ranked_and_promoted_by_pinball_loss(cli):
    # The slow one stays near the mean, which has the lower RMSE.
    fixed = ["model.loss=quantile", "model.optimizer=adam", "model.epochs=50"]
    out = cli("train", "-m", *fixed, "model.quantile=0.9", "model.lr=0.002,0.05").out
    trials = runs(TRIAL)
    good = best("val_pinball", trials)
    (bad,) = {run.info.run_id for run in trials} - {good}
    assert best("val_rmse", trials) == bad
    assert first_ranked(out) == first_ranked(cli("compare").out) == [good[:8]]
    assert first_ranked(cli("compare", "--metric", "rmse").out) == [bad[:8]]
    cli("promote", bad, "--force")
    assert good in cli("promote").out
    cli("promote", bad, fails="has val_pinball")

    cli("train", *fixed, "model.quantile=0.5")
    for metric in ([], ["--metric", "pinball"]):
        assert re.findall(r"pinball@[\d.]+\d", cli("compare", *metric).out) == [
            "pinball@0.5",
            "pinball@0.9",
        ]
    # The champion has no score by this metric, so it is given one.
    assert "rows that neither fit has seen" in cli("promote", "latest").out
    cli("compare", "--metric", "pinbal", fails="Did you mean 'pinball@0.")


def test_a_sweep_over_losses_keeps_the_metric_of_its_fixed_settings(cli):
    out = cli("train", "-m", "model.loss=absolute,mse").out
    by_rmse, by_mae = best("val_rmse", runs(TRIAL)), best("val_mae", runs(TRIAL))
    assert by_rmse != by_mae
    assert first_ranked(out) == [by_rmse[:8]]
    assert first_ranked(cli("compare", "--metric", "mae").out) == [by_mae[:8]]
    cli("promote")
    cli("promote", by_mae, fails="loses to the champion")

    # The same model as the loser's, but it asks to be judged by MAE, which the champion has too.
    cli("train", "model.loss=absolute")
    assert re.search("same validation rows: MAE .*95% range", cli("promote", "latest").out)
    cli("adopt", by_mae)
    assert Composer(Path.cwd()).compose().metric == "rmse"


def test_a_search_minimises_the_metric_of_its_fixed_settings(cli):
    with Path("params.yaml").open("w") as params:
        params.write("data: {path: t.csv, target: y}\n")
        params.write("model: {name: linear, loss: quantile, quantile: 0.9}\n")
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=6", "model.loss=choice(mse,quantile)"]
    out = cli("train", "-m", *search).out
    scores = {run.data.params["model.loss"]: run.data.metrics["val_pinball"] for run in runs(TRIAL)}
    study = optuna.load_study(study_name=None, storage="sqlite:///optuna.db")
    assert {trial.params["model.loss"]: trial.value for trial in study.trials} == scores
    assert scores["quantile"] < scores["mse"]
    assert "Winner: loss=quantile" in out


def test_a_users_metric_ranks_and_its_edit_repeats_the_trials(cli):
    code = "def shortfall(y, predictions):\n    return (y - predictions).clip(0).mean()\n"
    Path("costs.py").write_text(code)
    sweep = ["train", "-m", "metric=costs.shortfall", "model.loss=absolute,mse"]
    assert "Winner: loss=mse" in cli(*sweep).out  # The median lies below the mean.
    assert "Skipped 2 trials" in cli(*sweep).err
    Path("costs.py").write_text(code.replace("clip(0)", "clip(0.0)"))
    assert "Skipped" not in cli(*sweep).err
    assert len(runs("tags.`tabfit.sweep` != ''")) == 2
    assert "val_shortfall" in cli("compare", "--metric", "costs.shortfall").out
