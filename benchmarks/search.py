"""tabfit's search against Optuna over CatBoost, in the CPU time of tabfit's whole process.

python benchmarks/search.py FOLDER
"""

import re
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import optuna
import pandas as pd
from accuracy import catboost
from common import ENVIRONMENT, save, timed
from joblib import Parallel, delayed, parallel_config
from tables import Task, tasks

# Mid-sized: 4,000 to 21,000 rows.
TABLES = ("abalone", "kin8nm", "seoul_bike", "power-plant", "air_quality", "california_housing")
TRIALS = 16


def with_tabfit(train: pd.DataFrame, test: pd.DataFrame, target: str) -> tuple[np.ndarray, float]:
    ENVIRONMENT["OMP_NUM_THREADS"] = "1"
    with TemporaryDirectory() as name:
        folder = Path(name)
        train.to_parquet(folder / "train.parquet")
        test.to_parquet(folder / "test.parquet")
        data = [
            "data.path=train.parquet",
            f"data.target={target}",
            "split.by=random",
            "split.test_size=0",
        ]
        search = [
            "hydra/sweeper=optuna",
            f"hydra.sweeper.n_trials={TRIALS}",
            "hydra.sweeper.batch_size=4",
            "hydra.launcher.workers=1",
        ]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        timed("tabfit", "train", "-m", *search, *data, cwd=folder)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        winner = re.search(r"--model (\w+)", (folder / "last.log").read_text())[1]
        timed(
            "tabfit", "predict", "test.parquet", "--model", winner, "-o", "out.parquet", cwd=folder
        )
        return pd.read_parquet(folder / "out.parquet")["prediction"].to_numpy(), seconds


def with_catboost(
    x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame, seconds: float
) -> tuple[np.ndarray, int]:
    """Validated on a fifth of the rows with early stopping. The final refit on all rows is free."""
    cut, started = int(0.8 * len(x)), time.process_time()

    def error(trial: optuna.Trial) -> float:
        trial.suggest_float("learning_rate", 0.02, 0.3, log=True)
        trial.suggest_int("depth", 4, 10)
        trial.suggest_float("l2_leaf_reg", 1, 30, log=True)
        trial.suggest_float("random_strength", 0.1, 10, log=True)
        model = catboost(x, 0, iterations=2000, early_stopping_rounds=100, **trial.params)
        model.fit(x[:cut], y[:cut], eval_set=(x[cut:], y[cut:]))
        trial.set_user_attr("iterations", model.tree_count_)
        return model.best_score_["validation"]["RMSE"]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=5))
    study.enqueue_trial({"learning_rate": 0.06, "depth": 6, "l2_leaf_reg": 3, "random_strength": 1})
    while time.process_time() - started < seconds:
        study.optimize(error, n_trials=1)
    best = study.best_trial
    return catboost(x, 0, **best.params, **best.user_attrs).fit(x, y).predict(test), len(
        study.trials
    )


def compare(task: Task) -> dict[str, float]:
    (train, test), target = task.split("random"), task.metadata["target"]
    found, seconds = with_tabfit(train, test, target)
    x = task.for_peers(pd.concat([train, test]).drop(columns=target))
    peer, trials = with_catboost(
        x[: len(train)], train[target].to_numpy(), x[len(train) :], seconds
    )
    own_rmse, peer_rmse = (
        np.sqrt(np.mean((predictions - test[target]) ** 2)) for predictions in (found, peer)
    )
    return {
        "cpu_seconds": seconds,
        "tabfit": own_rmse,
        "catboost": peer_rmse,
        "catboost_trials": trials,
        "ratio": own_rmse / peer_rmse,
    }


if __name__ == "__main__":
    chosen = [task for task in tasks(Path(sys.argv[1]), "random") if task.name in TABLES]
    with parallel_config("loky", inner_max_num_threads=1):
        results = Parallel(2)(delayed(compare)(task) for task in chosen)
    save("search", {task.name: result for task, result in zip(chosen, results, strict=True)})
