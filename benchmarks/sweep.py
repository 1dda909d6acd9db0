"""Sweeps of `temps_sigmoid` as whole processes, with all logging. The baselines take long.

python benchmarks/sweep.py [TABLE] [--no-joblib]
"""

import os
import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import ENVIRONMENT, HERE, save, timed


def rates(count: int) -> str:
    return ",".join(f"{rate:.3g}" for rate in np.geomspace(0.0003, 0.01, count))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", type=Path, default=HERE.parent / "data" / "seattle.csv")
    parser.add_argument("--no-joblib", action="store_true")
    arguments = parser.parse_args()
    table = arguments.table.resolve()
    with_tabfit = [
        "tabfit",
        "train",
        "-m",
        "experiment=temps_sigmoid",
        f"data.path={table}",
        "seed=0,1,2,3",
    ]
    usual = [sys.executable, HERE / "usual_way.py", "-m", f"path={table}"]
    grid = [f"lr={rates(8)}", "seed=0,1,2,3"]
    commands = {
        "tabfit_32": [*with_tabfit, f"model.lr={rates(8)}"],
        "tabfit_200": [*with_tabfit, f"model.lr={rates(50)}"],
        "usual_joblib_32": [
            *usual,
            *grid,
            "hydra/launcher=joblib",
            f"hydra.launcher.n_jobs={os.cpu_count()}",
        ],
        "usual_32": [*usual, *grid],
    }
    if arguments.no_joblib:
        del commands["usual_joblib_32"]
    seconds = {}
    for name, command in commands.items():
        with TemporaryDirectory() as folder:
            if name.startswith("usual"):
                ENVIRONMENT["OMP_NUM_THREADS"] = "1"  # Its fastest.
                # Its jobs crash if they create the store together, so that is done for it.
                timed(*usual, "epochs=1", cwd=Path(folder))
            seconds[name] = timed(*command, cwd=Path(folder)).seconds
            print(name, seconds[name], flush=True)
    ratios = {
        f"times_as_fast_as_{name}": seconds[name] / seconds["tabfit_32"]
        for name in seconds
        if name.startswith("usual")
    }
    per_trial = {
        f"seconds_a_trial_of_{count}": seconds[f"tabfit_{count}"] / count for count in (32, 200)
    }
    save("sweep", {"table": table.name, "seconds": seconds, **ratios, **per_trial})


if __name__ == "__main__":
    main()
