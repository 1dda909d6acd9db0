"""Every command and the Python interface, for each kind of model at three sizes.

python benchmarks/commands.py [table] [forecast] [text] [counts] [custom] [--rows ROWS ...]

Figures are stored only for the default sizes. CatBoost's fit is timed for its first trees, and
extrapolated to all.
"""

import argparse
import shutil
import time
import urllib.request
import warnings
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from accuracy import catboost
from common import HERE, save, served, timed
from kinds import KINDS, Kind

from tabfit import Regressor

SIZES = [1_000, 100_000, 1_000_000]
# Of an explanation, a request and CatBoost's fit.
MOST_ROWS = 100_000
CATBOOST_TREES, CATBOOST_SECONDS = 1000, 2
PREDICT = "tabfit predict data/table.csv --output out.csv"
FOR_EVERY_KIND = {
    "dvc repro": "dvc repro",
    "predict": PREDICT,
    "evaluate": "tabfit evaluate data/table.csv",
}
FOR_A_TABLE = {
    "dvc repro, nothing to do": "dvc repro",
    "inspect": "tabfit inspect data/table.csv",
    "export --onnx": "tabfit export --onnx model.onnx",
    "predict --explain": f"{PREDICT} --explain",
    "train": "tabfit train",
    "train model=linear": "tabfit train model=linear",
    "train -m, two trials": "tabfit train -m model.lr=0.01,0.02",
    "compare": "tabfit compare",
    "promote": "tabfit promote",
    "adopt": "tabfit adopt",
    "predict --model champion": f"{PREDICT} --model champion",
}


class Stopwatch:
    """A CatBoost callback that ends a long fit, once it has shown how long a tree takes."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def after_iteration(self, _: object) -> bool:
        self.times.append(time.perf_counter())
        return self.times[-1] - self.times[0] < CATBOOST_SECONDS

    @property
    def seconds_left(self) -> float:
        trees = len(self.times)
        return (self.times[-1] - self.times[0]) / (trees - 1) * (CATBOOST_TREES - trees)


def measure(kind: Kind, rows: int, root: Path) -> dict[str, float]:
    table, folder, is_table = root / "table.csv", root / "project", kind is KINDS["table"]
    kind.write(table, rows)
    options = ["--data", table, "--target", kind.target, f"model={kind.model}", *kind.overrides]
    seconds = {"init": timed("tabfit", "init", folder, *options, cwd=root).seconds}
    shutil.copy(HERE / "my_net.py", folder)
    for name, command in (FOR_EVERY_KIND | (FOR_A_TABLE if is_table else {})).items():
        if rows <= MOST_ROWS or "--explain" not in command:
            seconds[name] = timed(*command.split(), cwd=folder).seconds
    if is_table:
        with served(["tabfit", "ui"], folder) as server:
            seconds["ui, until it answers"] = server.seconds
    return seconds | _server(folder, table, rows) | _python(kind, table)


def _seconds(work: Callable[..., object], *arguments: Any, **options: Any) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def _server(folder: Path, table: Path, rows: int) -> dict[str, float]:
    def ask(body: bytes) -> None:
        url = f"http://127.0.0.1:{server.port}/invocations"
        request = urllib.request.Request(url, body, {"Content-Type": "text/csv"})
        urllib.request.urlopen(request).read()

    with served(["tabfit", "serve"], folder) as server, table.open("rb") as lines:
        seconds = {"serve, until it answers": server.seconds}
        seconds["serve, one row in a request"] = _seconds(ask, b"".join(islice(lines, 2)))
        if rows <= MOST_ROWS:
            seconds["serve, all rows in a request"] = _seconds(ask, table.read_bytes())
    return seconds


def _python(kind: Kind, table: Path) -> dict[str, float]:
    frame, model = pd.read_csv(table), Regressor(kind.model, kind.overrides)
    y = frame[kind.target]
    seconds = {"Regressor.fit": _seconds(model.fit, frame.drop(columns=kind.target), y)}
    # With the target, which a forecast takes as history.
    seconds["Regressor.predict"] = _seconds(model.predict, frame)
    if len(frame) <= MOST_ROWS:
        x, stopwatch = kind.for_catboost(frame), Stopwatch()
        peer = catboost(x, 0, **kind.catboost).set_params(thread_count=-1)
        taken = _seconds(peer.fit, x, y, callbacks=[stopwatch])
        seconds["CatBoost.fit"] = taken + stopwatch.seconds_left
        seconds["CatBoost.fit, the part that ran"] = taken
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--rows", nargs="+", type=int, default=SIZES)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.kinds:
        results = {}
        for rows in arguments.rows:
            with TemporaryDirectory() as root:
                results[str(rows)] = measure(KINDS[name], rows, Path(root))
        if arguments.rows == SIZES:
            save(f"commands_{name}", results)
        print(
            pd.DataFrame(results)
            .rename_axis(name)
            .to_markdown(floatfmt=".3g")
            .replace("nan", "   ")
        )


if __name__ == "__main__":
    main()
