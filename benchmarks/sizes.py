"""Every command on small and large tables.

python benchmarks/sizes.py [example] [commands] [large]
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from common import example_project, median_seconds, mixed_table, project, save, timed

IMPORT = "import pytorch_lightning, mlflow, sklearn.ensemble"
PYTHON = """
import json, time, pandas as pd
from tabfit import Regressor
rows = pd.read_csv("data/table.csv")
y, start = rows.pop("y"), time.perf_counter()
model, middle = Regressor().fit(rows, y), time.perf_counter()
model.predict(rows)
end = time.perf_counter()
print(json.dumps({"Regressor.fit": middle - start, "Regressor.predict": end - middle}))
"""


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
        "over_import": {name: own / seconds["import"] for name, own in seconds.items()},
    }


def commands(root: Path) -> dict[str, object]:
    results = {}
    for rows in (1_000, 100_000, 1_000_000):
        table, folder = mixed_table(root / "table.csv", rows), root / str(rows)
        seconds = {
            "init": timed(
                "tabfit", "init", folder, "--data", table, "--target", "y", cwd=root
            ).seconds
        }
        for command in (
            "inspect data/table.csv",
            "train",
            "train model=linear",
            "train -m model.lr=0.01,0.02",
            "compare",
            "promote",
            "adopt",
            "predict data/table.csv --model champion --output out.csv",
        ):
            seconds[command] = timed("tabfit", *command.split(), cwd=folder).seconds
        timed(sys.executable, "-c", PYTHON, cwd=folder)
        results[str(rows)] = seconds | json.loads((folder / "last.log").read_text())
    return results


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


if __name__ == "__main__":
    for part in (example, commands, large):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with TemporaryDirectory() as name:
                save(f"sizes_{part.__name__}", part(Path(name)))
