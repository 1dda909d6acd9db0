"""Each kind of model, served by MLflow from a clean environment of its requirements.txt.

python benchmarks/environments.py [KIND ...]
"""

import json
import os
import sys
import tarfile
import urllib.request
import venv
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import ENVIRONMENT, HERE, save, served, timed
from torch import nn

import tabfit
from tabfit import Regressor

KINDS = {
    "table": ("mlp", {}),
    "derived": ("mlp", {"features.derive": {"per_bed": "area / beds"}}),
    "forecast": ("forecast", {"features.horizon": 3, "features.holidays": "DE"}),
    "text": ("mlp", {"data.roles": {"notes": "text"}}),
    "custom": ("custom", {"model.network._target_": "environments.Net"}),
}


class Net(nn.Sequential):
    def __init__(self, n_features: int) -> None:
        super().__init__(nn.Linear(n_features, 16), nn.SiLU(), nn.Linear(16, 1))


def trained(kind: str, folder: Path) -> pd.DataFrame:
    """Save a model of made-up rows, and return three further rows."""
    random, count = np.random.default_rng(0), 603
    rows = pd.DataFrame(
        {
            "area": random.uniform(30, 200, count),
            "beds": random.integers(1, 5, count),
            "zone": random.choice(["north", "south"], count),
        }
    )
    y = 5 * rows["area"] + 40 * rows["beds"] + random.normal(0, 5, count)
    if kind == "text":
        words = random.choice([f"{a}{b}" for a in "bcdfg" for b in ("ar", "el", "ox")], (count, 5))
        rows["notes"], y = list(map(" ".join, words)), y + 60 * (words == "box").any(axis=1)
    elif kind == "forecast":
        rows = pd.DataFrame({"date": pd.date_range("2030-01-01", periods=count).astype(str)})
    Regressor(*KINDS[kind]).fit(rows[:-3], y[:-3]).save(folder)
    return rows[-3:]


def build(model: Path, environment: Path) -> dict[str, float]:
    venv.create(environment, with_pip=True)
    timed(environment / "bin/pip", "install", "-r", model / "requirements.txt", cwd=model.parent)
    return {
        "megabytes": sum(file.stat().st_size for file in _files(environment)) / 1e6,
        "packages": len(list(environment.glob("lib/*/site-packages/*.dist-info"))),
    }


def _files(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):  # It leaves out lib64, a link to lib.
        yield from (file for name in names if not (file := Path(parent, name)).is_symlink())


def check_serving(model: Path, environment: Path, rows: pd.DataFrame) -> None:
    command = [
        *("env", "-u", "PYTHONPATH", f"PATH={environment / 'bin'}:{ENVIRONMENT['PATH']}"),
        *("mlflow", "models", "serve", "-m", model, "--env-manager", "local"),
    ]
    with served([*command, "--host", "127.0.0.1"], model.parent) as server:
        body = json.dumps({"dataframe_records": rows.to_dict("records")}).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{server.port}/invocations",
            body,
            {"Content-Type": "application/json"},
        )
        with urllib.request.urlopen(request) as reply:
            found = pd.DataFrame(json.load(reply)["predictions"])
    np.testing.assert_allclose(found, tabfit.load(model).predict_frame(rows), rtol=1e-6)


def measure(kind: str, root: Path) -> dict[str, float]:
    if kind == "0.1.0":
        with tarfile.open(HERE.parent / "tests/formats/project-0.1.0.tar.xz") as archive:
            archive.extractall(root, filter="data")
        return build(root / "results/model", root / "env")
    rows = trained(kind, root / "model")
    size = build(root / "model", root / "env")
    check_serving(root / "model", root / "env", rows)
    return size


if __name__ == "__main__":
    results = {}
    for kind in sys.argv[1:] or [*KINDS, "0.1.0"]:
        with TemporaryDirectory() as name:
            results[kind] = measure(kind, Path(name))
    save("environments", results)
