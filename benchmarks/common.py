"""What the benchmarks share: a made-up table, timed processes and stored results."""

import json
import os
import platform
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

HERE = Path(__file__).resolve().parent
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # Some benchmarks open the store themselves.
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "DVC_NO_ANALYTICS": "1",
}
# Installed packages have their bytecode, so a checkout should not be compiled at every start.
ENVIRONMENT.pop("PYTHONDONTWRITEBYTECODE", None)


class Timing(NamedTuple):
    seconds: float
    peak_gb: float
    """Resident memory of the process and its children together, mapped files included."""


def timed(*command: object, cwd: Path, watch_memory: bool = False) -> Timing:
    """One whole process, by the wall clock."""
    started, peak = time.perf_counter(), 0
    with (cwd / "last.log").open("wb") as log:
        process = psutil.Popen(
            list(map(str, command)), cwd=cwd, env=ENVIRONMENT, stdout=log, stderr=subprocess.STDOUT
        )
        while watch_memory and process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            except psutil.Error:
                continue
            time.sleep(0.1)
        if process.wait():
            raise RuntimeError(f"{command} failed:\n{(cwd / 'last.log').read_text()[-3000:]}")
    return Timing(time.perf_counter() - started, peak / 1e9)


class Server(NamedTuple):
    port: int
    seconds: float
    """Until it first answered."""


@contextmanager
def served(command: Sequence[object], folder: Path) -> Iterator[Server]:
    """A command that takes --port, and listens on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    started, arguments = time.perf_counter(), [*map(str, command), "--port", str(port)]
    with (
        (folder / "server.log").open("wb") as log,
        psutil.Popen(arguments, cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log) as process,
    ):
        try:
            while not _answers(port):
                assert process.poll() is None, (folder / "server.log").read_text()
                time.sleep(0.02)
            yield Server(port, time.perf_counter() - started)
        finally:
            with suppress(psutil.NoSuchProcess):  # MLflow's server runs in a child.
                for member in [process, *process.children(recursive=True)]:
                    member.terminate()


def _answers(port: int) -> bool:
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
        return True
    return False


def median_seconds(*command: object, cwd: Path, repeats: int = 3) -> float:
    return float(np.median([timed(*command, cwd=cwd).seconds for _ in range(repeats)]))


def save(name: str, results: dict[str, Any]) -> None:
    machine = f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    rounded = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.5g}"))
    text = json.dumps({"machine": machine, **rounded}, indent=1)
    (HERE / "results").mkdir(exist_ok=True)
    (HERE / "results" / f"{name}.json").write_text(text + "\n")
    print(text)


def mixed_table(path: Path, rows: int, seed: int = 0) -> Path:
    """20 columns: 10 decimals (2 with gaps), 3 counts, 5 categories, a timestamp and the target."""
    random, writer = np.random.default_rng(seed), None
    sizes = {"region": 4, "channel": 7, "brand": 25, "payment": 3, "shop": 500}
    effects = {name: np.random.default_rng(size).normal(size=size) for name, size in sizes.items()}
    for start in range(0, rows, 250_000):
        count = min(250_000, rows - start)
        x, counts = random.normal(size=(10, count)), random.poisson([[2], [20], [200]], (3, count))
        codes = {name: random.integers(size, size=count) for name, size in sizes.items()}
        seconds = (start + np.arange(count)) * (3 * 365 * 86_400) // rows
        y = 3 * np.sin(2 * x[0] * x[1]) + x[2] ** 2 + 2 * (x[3] > 0.5) + 0.3 * counts[0] * x[4]
        y += sum(effects[name][values] for name, values in codes.items()) + np.sin(
            seconds / 86_400 * 2 * np.pi
        )
        y += random.normal(size=count) * (0.5 + 0.3 * np.abs(x[5]))
        columns = {
            f"x{at}": pa.array(
                (values * 10 + 50).round(2), mask=random.random(count) < 0.03 * (at > 7)
            )
            for at, values in enumerate(x)
        }
        columns |= {f"count{at}": pa.array(values) for at, values in enumerate(counts)}
        columns |= {
            name: pa.array([f"{name}_{at}" for at in range(sizes[name])]).take(values)
            for name, values in codes.items()
        }
        columns |= {
            "when": pa.array(np.datetime64("2028-01-01", "s") + seconds),
            "y": pa.array(y.round(4)),
        }
        table = pa.table(columns)
        writer = writer or pyarrow.csv.CSVWriter(
            path, table.schema, write_options=pyarrow.csv.WriteOptions(quoting_style="none")
        )
        writer.write_table(table)
    writer.close()
    return path


def project(folder: Path, table: Path, target: str = "y") -> Path:
    timed("tabfit", "init", folder, "--data", table, "--target", target, cwd=folder.parent)
    return folder


def example_project(folder: Path) -> Path:
    """A fresh clone of this repository."""
    timed("git", "clone", "--quiet", HERE.parent, folder, cwd=folder.parent)
    return folder
