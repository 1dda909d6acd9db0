"""`dvc repro` of a forecast for 1,000 and 10,000 daily series of two years: time and memory.

python benchmarks/forecast_sizes.py [SERIES ...]
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv
from common import save, timed

DAYS, HORIZON = 730, 28


def sales(path: Path, series: int, days: int = DAYS) -> None:
    """Counts of many sizes, with a weekly and a yearly season and a wandering level."""
    random, day = np.random.default_rng(0), np.arange(days)
    logs = random.normal(3, 2, (series, 1)) + random.normal(0, 0.01, (series, days)).cumsum(1)
    logs += random.normal(0, 0.2, (series, 7))[:, day % 7]
    logs += random.normal(0, 0.2, (series, 1)) * np.sin(2 * np.pi * day / 365.25)
    names = pa.array([f"Item{number}" for number in range(series)])
    columns = {
        "item": names.take(np.arange(series).repeat(days)),
        "date": np.tile(np.datetime64("2029-01-01") + day, series),
        "units": random.poisson(np.exp(logs)).ravel(),
    }
    pyarrow.csv.write_csv(pa.table(columns), path)


def measure(series: int) -> dict[str, float]:
    with TemporaryDirectory() as temporary:
        root = Path(temporary)
        sales(root / "sales.csv", series)
        options = ["--data", "sales.csv", "--target", "units", "--horizon", HORIZON]
        init = timed("tabfit", "init", "project", *options, cwd=root, watch_memory=True)
        project = root / "project"
        repro = timed("dvc", "repro", cwd=project, watch_memory=True)
        predict = timed("tabfit", "predict", "--output", "forecast.csv", cwd=project)
        metrics = json.loads((project / "results" / "metrics.json").read_text())
        weights = project / "results" / "model" / "weights.safetensors"
        return {
            "init_seconds": init.seconds,
            "repro_seconds": repro.seconds,
            "predict_seconds": predict.seconds,
            "peak_gb": max(init.peak_gb, repro.peak_gb),
            "model_mb": weights.stat().st_size / 1e6,
            **{k: metrics[k] for k in ("test_mase", "baseline_naive_test_mase", "test_coverage")},
        }


if __name__ == "__main__":
    counts = list(map(int, sys.argv[1:])) or [1000, 10_000]
    save("forecast_sizes", {f"{count} series": measure(count) for count in counts})
