"""tabfit's error and CPU time beside its peers', all with their defaults and on one thread.

python benchmarks/accuracy.py FOLDER [--suites random future uci] [--models ... realmlp]
"""

import argparse
import os
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import HERE
from joblib import Parallel, delayed, parallel_config
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tables import Task, tasks

from tabfit import Regressor

PRESETS = {
    "tabfit": ("mlp", None),
    "tabfit_float32": ("mlp", ["trainer.precision=32"]),
    "tabfit_best": ("mlp_best", None),
}
PEERS = ("catboost", "lightgbm", "sklearn_mlp", "ridge")
LEVEL = 0.9


def dense(model: Any) -> Any:
    categories = (
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        make_column_selector(dtype_include="category"),
    )
    columns = make_column_transformer(
        categories, remainder=make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    )
    return TransformedTargetRegressor(make_pipeline(columns, model), transformer=StandardScaler())


def catboost(x: pd.DataFrame, seed: int, **settings: Any) -> Any:
    from catboost import CatBoostRegressor

    categories = list(x.select_dtypes("category").columns)
    return CatBoostRegressor(
        cat_features=categories,
        thread_count=1,
        random_seed=seed,
        verbose=0,
        allow_writing_files=False,
        **settings,
    )


def build(name: str, x: pd.DataFrame, seed: int) -> Any:
    if name in PRESETS:
        return Regressor(*PRESETS[name], random_state=seed)
    if name == "catboost":
        return catboost(x, seed)
    if name == "lightgbm":
        from lightgbm import LGBMRegressor

        return LGBMRegressor(n_jobs=1, random_state=seed, verbose=-1)
    if name == "realmlp":
        from pytabkit import RealMLP_TD_Regressor

        return make_pipeline(median_fill(), RealMLP_TD_Regressor(n_threads=1, random_state=seed))
    return dense(
        RidgeCV(np.logspace(-2, 4, 13)) if name == "ridge" else MLPRegressor(random_state=seed)
    )


def median_fill() -> Any:
    numbers = SimpleImputer(strategy="median"), make_column_selector(dtype_include="number")
    return make_column_transformer(numbers, remainder="passthrough").set_output(transform="pandas")


def conformal_catboost(x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame, seed: int) -> np.ndarray:
    """Constant-width split-conformal bounds, calibrated on the last fifth of the training rows."""
    cut = int(0.8 * len(x))
    model = catboost(x, seed).fit(x[:cut], y[:cut])
    sizes = np.sort(np.abs(model.predict(x[cut:]) - y[cut:]))
    half = sizes[min(int(np.ceil((len(sizes) + 1) * LEVEL)), len(sizes)) - 1]
    return model.predict(test)[:, None] + [-half, half]


def measure(task: Task, suite: str, name: str, seed: int) -> dict[str, Any]:
    """In the `uci` suite, `seed` also numbers the split."""
    warnings.simplefilter("ignore")
    train, test = task.split(suite, seed)
    y, truth = train.pop(task.about["target"]).to_numpy(), test.pop(task.about["target"]).to_numpy()
    if name not in PRESETS:
        both = task.for_peers(pd.concat([train, test]))
        train, test = both[: len(train)], both[len(train) :]
    model = build(name, train, seed)
    started = time.process_time()
    predictions = model.fit(train, y).predict(test)
    seconds = time.process_time() - started
    result = {
        "suite": suite,
        "table": task.name,
        "tuned_on": task.about["tune"],
        "test_rows": len(test),
        "model": name,
        "seed": seed,
    }
    result |= {"rmse": np.sqrt(np.mean((predictions - truth) ** 2)), "seconds": seconds}
    if name in PRESETS or (name, suite, seed) == ("catboost", "random", 0):
        lower, upper = (
            model.predict_interval(test)
            if name in PRESETS
            else conformal_catboost(train, y, test, seed)
        ).T
        missed = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
        result |= {
            "coverage": np.mean(missed == 0),
            "winkler": np.mean(upper - lower + 2 / (1 - LEVEL) * missed),
        }
    return result


def geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def summarise(results: pd.DataFrame) -> None:
    for suite, rows in results.groupby("suite", sort=False):
        means = rows.pivot_table(
            ["rmse", "seconds", "coverage", "winkler"], ["tuned_on", "table", "test_rows"], "model"
        )
        print(f"\n== {suite}")
        if "catboost" not in means["rmse"]:
            print(means["rmse"].round(4).to_string())
            continue
        ratios = means["rmse"].div(means["rmse"]["catboost"], axis=0)
        summary = {
            "geometric mean": ratios.apply(geometric_mean),
            **{
                "  tuned on" if is_tuned else "  not tuned on": part.apply(geometric_mean)
                for is_tuned, part in ratios.groupby("tuned_on")
            },
            "median": ratios.median(),
            "tables won": (ratios < 1).sum(),
            "worst": ratios.max(),
            "CPU seconds": means["seconds"].sum(),
            "CPU ÷ CatBoost's": means["seconds"].sum() / means["seconds"]["catboost"].sum(),
            "mean coverage": means["coverage"].mean(),
        }
        if "ridge" in ratios:
            summary["worst ÷ ridge"] = ratios.div(ratios["ridge"], axis=0).max()
        if "catboost" in means["winkler"]:
            summary["Winkler ÷ CatBoost's"] = (
                means["winkler"].div(means["winkler"]["catboost"], axis=0).apply(geometric_mean)
            )
        print(ratios.assign(coverage=means["coverage"].get("tabfit")).round(3).to_string())
        print(pd.DataFrame(summary).T.round(3).to_string())


def save_and_summarise(results: pd.DataFrame, suite: str) -> None:
    (HERE / "results").mkdir(exist_ok=True)
    results.to_csv(HERE / "results" / f"accuracy_{suite}.csv", index=False, float_format="%.5g")
    summarise(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--suites", nargs="+", default=["random", "future", "uci"])
    parser.add_argument(
        "--models", nargs="+", default=[*PRESETS, *PEERS], choices=[*PRESETS, *PEERS, "realmlp"]
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    for suite in arguments.suites:
        left_out = {
            "future": ("tabfit_float32", "tabfit_best", "sklearn_mlp"),
            "uci": ("tabfit", "tabfit_float32", *PEERS),
        }
        jobs = [
            delayed(measure)(task, suite, name, seed)
            for task in tasks(arguments.folder, suite)
            if task.name != "naval"  # Its published errors round to zero.
            for name in arguments.models
            if name not in left_out.get(suite, ())
            for seed in range(len(task.uci_splits()) if suite == "uci" else arguments.seeds)
        ]
        with parallel_config("loky", inner_max_num_threads=1):
            results = pd.DataFrame(Parallel(arguments.jobs)(jobs))
        save_and_summarise(results, suite)


if __name__ == "__main__":
    main()
