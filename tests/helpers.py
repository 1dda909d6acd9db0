import io
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from tabfit.features.dataset import featurize
from tabfit.prepared import prepare
from tabfit.reading.formats import open_file
from tabfit.reading.frames import Frame, as_frame
from tabfit.settings.compose import Composer
from tabfit.table.reading import read_table
from tabfit.table.summary import as_records

ROOT = Path(__file__).parents[1]
COMPOSER = Composer(None)
QUICK = ["model.effort=0.2", "model.layers=[16,16]", "model.adaptive_steps=false"]
GIVEN = ["split.by=given", "split.column=side"]


def houses(rows=240, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": random.uniform(30, 2000, rows).round(1),
            "beds": random.integers(1, 5, rows),
            "zone": random.choice(["007", "07", "NA", "Süd"], rows),
        }
    )
    premium = frame["zone"].map({"007": 0, "07": 400, "NA": 800, "Süd": -300})
    noise = random.normal(0, 50, rows)
    return frame.assign(
        price=(2000 + 2 * frame["area"] + 100 * frame["beds"] + premium + noise).round(2)
    )


def with_sides(frame, training_rows):
    """With the column that `GIVEN` splits by."""
    return frame.assign(side=np.where(np.arange(len(frame)) < training_rows, "train", "test"))


def daily(days=500, seed=0):
    random = np.random.default_rng(seed)
    values = np.zeros(days)
    for day in range(1, days):
        values[day] = 0.9 * values[day - 1] + random.normal()
    return pd.DataFrame(
        {"date": pd.date_range("2029-01-01", periods=days), "temp": values.round(2) + 20}
    )


def settings(*overrides, target="price"):
    return COMPOSER.compose([f"data.target={target}", *overrides])


def read(content, *overrides, name="table.csv", target="null"):
    path = Path(name)
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    data = settings(*overrides, target=target).data
    return read_table(open_file(path, data), data)


def typed(X, *overrides):
    return read_table(Frame(as_frame(X)), settings(*overrides, target="null").data)


def columns(table):
    records = as_records(table.take(np.arange(table.count)), table.schema.columns)
    return {name: [record[name] for record in records] for name in records[0]}


def prepared(frame, *overrides, target="price"):
    return prepare(Frame(frame), settings(*overrides, target=target))


def dataset(frame, *overrides, target="price"):
    return featurize(
        prepared(frame, *overrides, target=target), settings(*overrides, target=target)
    )


def run_onnx(model, frame, optimises=True):
    """A file or bytes under ONNX Runtime, fed as docs/deployment.md says. [rows, outputs]."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, feed = onnxruntime.InferenceSession(model, options), {}
    for given in session.get_inputs():
        cells = frame[given.name.removesuffix("_input")]
        if cells.dtype.kind == "M":
            cells = (cells - pd.Timestamp(0)).dt.total_seconds()
        is_text = given.type == "tensor(string)"
        feed[given.name] = cells.to_numpy(object if is_text else float)
    return np.column_stack(session.run(None, feed))


def csv_frame(text):
    return pd.read_csv(io.StringIO(text), keep_default_na=False, dtype={"zone": str})


def runs(*conditions):
    from tabfit.tracking.store import Store

    return list(Store().runs(*conditions))


def shell(*command, cwd=None):
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=280
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=2):
        return True
    return False


def kill_family(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def background(*command, cwd=None, log="background.log", user=None):
    with Path(log).open("ab") as file:
        process = psutil.Popen(
            list(map(str, command)), cwd=cwd, stdout=file, stderr=file, user=user
        )
    try:
        yield process
    finally:
        kill_family(process)


@contextmanager
def mlflow_server(folder, store="sqlite:///server.db"):
    folder.mkdir()
    url = f"http://127.0.0.1:{(port := free_port())}"
    options = ["--backend-store-uri", store, "--workers", 1, "--port", port]
    with background("mlflow", "server", "--host", "127.0.0.1", *options, cwd=folder) as process:
        wait_until(lambda: answers(f"{url}/health"))
        yield url, process
