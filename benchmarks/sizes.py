"""Every command on small, large and wide tables.

python benchmarks/sizes.py [example] [commands] [large] [wide]
"""

import json
import sys
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from accuracy import catboost
from catboost_predict import for_peers
from common import example_project, median_seconds, mixed_table, project, save, served, timed

from tabfit import Regressor
from tabfit.predictor.server import MAX_BODY_BYTES

IMPORT = "import pytorch_lightning, mlflow, sklearn.ensemble"
COMMANDS = {
    "dvc repro": "dvc repro",
    "dvc repro, nothing to do": "dvc repro",
    "inspect": "tabfit inspect data/table.csv",
    "train": "tabfit train",
    "train model=linear": "tabfit train model=linear",
    "train -m, two trials": "tabfit train -m model.lr=0.01,0.02",
    "compare": "tabfit compare",
    "promote": "tabfit promote",
    "adopt": "tabfit adopt",
    "predict": "tabfit predict data/table.csv --output out.csv",
    "predict --model champion": "tabfit predict data/table.csv --output out.csv --model champion",
}
MOST_EXPLAINED_ROWS = 100_000


def example(root: Path) -> dict[str, object]:
    folder = example_project(root / "example")
    seconds = {"first dvc repro": timed("dvc", "repro", cwd=folder).seconds}
    commands = {
        "import": [sys.executable, "-c", IMPORT],
        "dvc repro --force": ["dvc", "repro", "--force"],
        "dvc repro, nothing to do": ["dvc", "repro"],
        "tabfit --help": ["tabfit", "--help"],
        "tabfit inspect": ["tabfit", "inspect", "data/seattle.csv"],
    }
    seconds |= {
        name: median_seconds(*command, cwd=folder, repeats=5) for name, command in commands.items()
    }
    return {
        "seconds": seconds,
        "over_import": {name: taken / seconds["import"] for name, taken in seconds.items()},
    }


def commands(root: Path) -> dict[str, object]:
    results = {}
    for rows in (1_000, 100_000, 1_000_000):
        table, folder = mixed_table(root / "table.csv", rows), root / str(rows)
        seconds = {"init": _seconds(project, folder, table)}
        for name, command in COMMANDS.items():
            seconds[name] = timed(*command.split(), cwd=folder).seconds
        if rows <= MOST_EXPLAINED_ROWS:
            command = f"{COMMANDS['predict']} --explain"
            seconds["predict --explain"] = timed(*command.split(), cwd=folder).seconds
        results[str(rows)] = seconds | _servers(folder, table) | _python(table)
    return results


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def _servers(folder: Path, table: Path) -> dict[str, float]:
    seconds = {}
    with served(["tabfit", "ui"], folder) as server:
        seconds["ui, until it answers"] = server.seconds
    with served(["tabfit", "serve"], folder) as server:
        seconds["serve, until it answers"] = server.seconds
        if table.stat().st_size <= MAX_BODY_BYTES:
            url = f"http://127.0.0.1:{server.port}/invocations"
            request = urllib.request.Request(url, table.read_bytes(), {"Content-Type": "text/csv"})
            seconds["serve, all rows in a request"] = _seconds(
                lambda: urllib.request.urlopen(request).read()
            )
    return seconds


def _python(table: Path) -> dict[str, float]:
    raw = pd.read_csv(table)
    features, y, seconds = for_peers(raw.rename(columns={"y": "target"})), raw.pop("y"), {}
    for name, model, x in (
        ("Regressor", Regressor(), raw),
        ("CatBoost", catboost(features, 0).set_params(thread_count=-1), features),
    ):
        seconds[f"{name}.fit"] = _seconds(model.fit, x, y)
        seconds[f"{name}.predict"] = _seconds(model.predict, x)
    return seconds


def large(root: Path) -> dict[str, object]:
    results = {}
    for rows in (1_000_000, 10_000_000):
        folder = project(root / f"large{rows}", mixed_table(root / "table.csv", rows))
        timing = timed("dvc", "repro", cwd=folder, watch_memory=True)
        metrics = json.loads((folder / "results" / "metrics.json").read_text())
        results[str(rows)] = timing._asdict() | {
            name: metrics[name]
            for name in ("test_rmse", "baseline_boosting_test_rmse", "test_coverage")
        }
    return results


def wide(root: Path) -> dict[str, object]:
    results = {}
    for width in (1_000, 9_000):
        x = np.random.default_rng(0).normal(size=(1_000, width)).round(3)
        table = pd.DataFrame(x).add_prefix("x").assign(y=3 * x[:, 0] + x[:, 1] ** 2)
        table.to_csv(root / "table.csv", index=False)
        folder = project(root / f"wide{width}", root / "table.csv")
        results[str(width)] = timed("dvc", "repro", cwd=folder, watch_memory=True)._asdict()
    return results


if __name__ == "__main__":
    for part in (example, commands, large, wide):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with TemporaryDirectory() as name:
                save(f"sizes_{part.__name__}", part(Path(name)))
