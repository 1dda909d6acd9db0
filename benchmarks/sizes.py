"""The shipped example, and `dvc repro` on large and wide tables.

python benchmarks/sizes.py [example] [large] [wide]
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import example_project, median_seconds, mixed_table, project, save, timed

IMPORT = "import pytorch_lightning, mlflow, sklearn.ensemble"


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
    for part in (example, large, wide):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with TemporaryDirectory() as name:
                save(f"sizes_{part.__name__}", part(Path(name)))
