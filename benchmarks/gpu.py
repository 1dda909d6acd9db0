"""One model and a 64-trial sweep of `temps_sigmoid` on a GPU, beside Lightning on the same card."""

import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
import usual_way
from common import mixed_table, save, timed
from sweep import rates
from training import with_tabfit

from tabfit import Regressor


def default_model(rows: int, accelerator: str) -> dict[str, float]:
    frame = pd.read_csv(mixed_table(Path("table.csv"), rows))
    y, cut, started = frame.pop("y"), int(0.8 * rows), time.perf_counter()
    model = Regressor(overrides=[f"trainer.accelerator={accelerator}"]).fit(frame[:cut], y[:cut])
    seconds = time.perf_counter() - started
    return {
        "seconds": seconds,
        "rmse": np.sqrt(np.mean((model.predict(frame[cut:]) - y[cut:]) ** 2)),
    }


def main() -> None:
    Path("year.csv").write_text(
        "".join(Path(usual_way.Config.path).read_text().splitlines(True)[:349])
    )
    path = str(Path("year.csv").resolve())
    default_model(1000, "cuda")  # Starts CUDA, for both sides.
    batched, usual = (
        with_tabfit(path, 0, "cuda"),
        usual_way.train(usual_way.Config(path, accelerator="cuda")),
    )
    sweep = [
        "train",
        "-m",
        "experiment=temps_sigmoid",
        f"data.path={path}",
        "trainer.accelerator=cuda",
        f"model.lr={rates(16)}",
        "seed=range(4)",
    ]
    sweep_seconds = timed(sys.executable, "-m", "tabfit", *sweep, cwd=Path.cwd()).seconds
    results = {
        "card": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "one_model": {
            "tabfit_seconds_and_mse": batched,
            "usual_seconds_and_mse": usual,
            "times_as_fast": usual[0] / batched[0],
        },
        # The usual way's 64 trials would hold the card for most of an hour.
        "sweep": {
            "tabfit_whole_process": sweep_seconds,
            "times_as_fast_as_64_usual_trainings": 64 * usual[0] / sweep_seconds,
        },
        "default_model": {
            f"{rows} rows, {on}": default_model(rows, on)
            for rows in (1000, 30_000, 1_000_000)
            for on in ("cpu", "cuda")
        },
    }
    save("gpu", results)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        main()
