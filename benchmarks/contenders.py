"""The tables of predicting.py, each with the models that are timed on it, trained when needed."""

import json
import subprocess
import sys
import tarfile
import warnings
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from accuracy import catboost, dense
from catboost_predict import for_peers
from common import HERE, mixed_table, timed
from sklearn.neural_network import MLPRegressor
from tables import tasks

import tabfit

RELEASE_COMMIT = "7cadcd8"  # tabfit 0.1.0
TRAIN_RELEASE = """
import pathlib, pandas, tabfit, tabfit.predictor.storage as storage
X = pandas.read_csv("table.csv")
model = tabfit.Regressor().fit(X.drop(columns="target"), X["target"])
storage.save_predictor(model.predictor_, pathlib.Path("release"))
"""


class Contenders:
    """A project folder for one table. `draw` gives so many of its rows, given a seed."""

    def __init__(
        self, folder: Path, draw: Callable[[int, int], pd.DataFrame], training_rows: int
    ) -> None:
        self.folder, self._draw, self._training_rows = folder, draw, training_rows
        folder.mkdir()
        settings = {"data": {"path": "table.csv", "target": "target"}}
        (folder / "params.yaml").write_text(json.dumps(settings))

    @cached_property
    def training(self) -> pd.DataFrame:
        return pd.read_csv(_write(self._draw(self._training_rows, 0), self.folder / "table.csv"))

    def file(self, rows: int) -> Path:
        """Of rows to predict."""
        path = self.folder / f"rows_{rows}.csv"
        return path if path.exists() else _write(self._draw(rows, 1), path)

    @cached_property
    def tabfit(self) -> Path:
        X, y = self.training.drop(columns="target"), self.training["target"]
        tabfit.Regressor().fit(X, y).save(folder := self.folder / "results" / "model")
        return folder

    @cached_property
    def catboost(self) -> Path:
        model = catboost(features := for_peers(self.training), 0).set_params(thread_count=-1)
        model.fit(features, self.training["target"]).save_model(path := self.folder / "peer.cbm")
        return path

    @cached_property
    def pipeline(self) -> Any:
        """ColumnTransformer and MLPRegressor. How well it fits has no bearing on its speed."""
        with warnings.catch_warnings(action="ignore"):
            model = dense(MLPRegressor(max_iter=3)).regressor
            return model.fit(for_peers(self.training), self.training["target"])

    @cached_property
    def release(self) -> Callable[..., list[object]]:
        """Makes a command line of 0.1.0, with a model that it trained."""
        python = ["env", f"PYTHONPATH={_release_source(self.folder.parent)}", sys.executable]
        assert len(self.training)
        timed(*python, "-c", TRAIN_RELEASE, cwd=self.folder)
        return lambda *arguments: [*python, "-m", "tabfit", *arguments, "--model", "release"]


@cache
def _release_source(scratch: Path) -> Path:
    archive = scratch / "release.tar"
    subprocess.run(["git", "archive", "-o", archive, RELEASE_COMMIT], cwd=HERE.parent, check=True)
    with tarfile.open(archive) as files:
        files.extractall(scratch / "release", filter="data")
    return scratch / "release" / "src"


def _write(frame: pd.DataFrame, path: Path) -> Path:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    return path


def all_contenders(scratch: Path, data: Path | None, training_rows: int) -> dict[str, Contenders]:
    """A numeric and a mixed table that are made up and, given their folder, two real ones."""

    @cache
    def mixed(rows: int, seed: int) -> pd.DataFrame:
        path = mixed_table(scratch / "made_up.csv", rows, seed)
        return pd.read_csv(path).rename(columns={"y": "target"})

    def resampled(frame: pd.DataFrame) -> Callable[[int, int], pd.DataFrame]:
        return lambda rows, seed: frame.sample(rows, replace=rows > len(frame), random_state=seed)

    draws = {"numeric": lambda *size: mixed(*size).select_dtypes("number"), "mixed": mixed}
    if data:
        real = {
            task.name: task.rows().rename(columns={task.about["target"]: "target"})
            for task in tasks(data, "random")
            if task.name in ("california_housing", "diamonds")
        }
        draws["california_housing"] = resampled(real["california_housing"].select_dtypes("number"))
        draws["diamonds"] = resampled(real["diamonds"])
    return {name: Contenders(scratch / name, draw, training_rows) for name, draw in draws.items()}


def wide_rows(columns: int, rows: int, seed: int) -> pd.DataFrame:
    """Numbers, with a target that a straight line does not fit."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns)).round(2)
    y = 2 * x[:, 0] ** 2 + 3 * np.abs(x[:, 1]) + x.sum(axis=1) / columns**0.5
    return pd.DataFrame(x).add_prefix("x").assign(target=y + random.normal(0, 0.3, rows))
