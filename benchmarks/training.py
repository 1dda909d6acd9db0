"""Training `temps_sigmoid`: tabfit, Lightning the usual way, and a bare PyTorch loop.

python benchmarks/training.py [TABLE]
"""

import os
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import usual_way
from common import ENVIRONMENT, save

from tabfit.settings.compose import Composer
from tabfit.tracking.store import Store
from tabfit.workflow import training
from tabfit.workflow.inputs import Inputs

SEEDS = range(3)


def bare_loop(path: str, seed: int) -> tuple[float, float]:
    torch.manual_seed(seed)
    x, y = usual_way.load(path)
    started, network = time.perf_counter(), usual_way.network(x.shape[1])
    optimizer = torch.optim.Adam(network.parameters(), 0.001)
    batches = list(zip(x.split(16), y.split(16), strict=True))
    for _ in range(1000):
        for inputs, targets in batches:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(network(inputs), targets).backward()
            optimizer.step()
    return time.perf_counter() - started, torch.nn.functional.mse_loss(network(x), y).item()


def with_tabfit(path: str, seed: int, accelerator: str = "cpu") -> tuple[float, float]:
    """A whole tracked run: curves, scoring, the linear baseline and the saved model."""
    settings = Composer(None).resolve(
        {"experiment": "temps_sigmoid", "data.path": path, "seed": seed}
    )
    settings.trainer["accelerator"] = accelerator
    inputs, store = Inputs.build(settings, Path(f"arrays{seed}")), Store()
    started = time.perf_counter()
    trained = training.train(store, settings, inputs, "benchmark", "")
    return time.perf_counter() - started, trained.outcome.metrics["train_mse"]


def main() -> None:
    os.environ.update(ENVIRONMENT)
    path = str(Path(sys.argv[1]).resolve()) if sys.argv[1:] else usual_way.Config.path
    torch.set_num_threads(1)  # Fastest for all three.
    ways = {
        "tabfit": with_tabfit,
        "bare_loop": bare_loop,
        "usual_way": lambda path, seed: usual_way.train(usual_way.Config(path, seed=seed)),
    }
    with TemporaryDirectory() as folder, chdir(folder):
        runs = [[way(path, seed) for way in ways.values()] for seed in SEEDS]
    results = {
        name: {"seconds": median[0], "mse": median[1]}
        for name, median in zip(ways, np.median(runs, axis=0), strict=True)
    }
    ratios = {
        f"times_as_fast_as_{name}": results[name]["seconds"] / results["tabfit"]["seconds"]
        for name in list(ways)[1:]
    }
    save("training", {"table": Path(path).name, **results, **ratios})


if __name__ == "__main__":
    main()
