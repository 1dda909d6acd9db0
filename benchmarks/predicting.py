"""Predicting: a large file, one row, and a server under load."""

import http.client
import json
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from accuracy import catboost, dense
from catboost_predict import for_peers
from common import HERE, median_seconds, mixed_table, project, save, served, timed
from sklearn.neural_network import MLPRegressor

import tabfit

CLIENTS, REQUESTS = 8, 10_000


def large_file(folder: Path, features: pd.DataFrame, y: pd.Series) -> dict[str, float]:
    mixed_table(folder / "large.csv", 1_000_000, seed=1)
    catboost(features, 0).fit(features, y, verbose=0).save_model(str(folder / "peer.cbm"))
    with_tabfit = median_seconds(
        "tabfit", "predict", "large.csv", "--output", "predicted.csv", cwd=folder
    )
    script = HERE / "catboost_predict.py"
    peer = median_seconds(sys.executable, script, "peer.cbm", "large.csv", "peer.csv", cwd=folder)
    return {
        "tabfit_seconds": with_tabfit,
        "peer_seconds": peer,
        "times_as_fast": peer / with_tabfit,
    }


def one_row(folder: Path, rows: pd.DataFrame, features: pd.DataFrame) -> dict[str, float]:
    """The pipeline's row is prepared beforehand; tabfit's is raw."""

    def milliseconds(predict: Callable[[pd.DataFrame], object], row: pd.DataFrame) -> float:
        started = time.perf_counter()
        predict(row)
        return 1000 * (time.perf_counter() - started)

    with warnings.catch_warnings(action="ignore"):
        pipeline = dense(MLPRegressor(max_iter=3)).regressor.fit(features, rows["y"])
    model, raw = tabfit.load(folder / "results" / "model"), rows.drop(columns="y")
    pairs = [
        (
            milliseconds(model.predict, raw.iloc[[at]]),
            milliseconds(pipeline.predict, features.iloc[[at]]),
        )
        for at in range(1000)
    ]
    with_tabfit, peer = np.median(pairs, axis=0)
    return {"tabfit_ms": with_tabfit, "peer_ms": peer, "share_of_the_time": with_tabfit / peer}


def server(folder: Path, rows: pd.DataFrame) -> dict[str, float]:
    records = json.loads(rows[: REQUESTS // CLIENTS].to_json(orient="records"))
    bodies = [json.dumps({"dataframe_records": [record]}).encode() for record in records]

    def client(port: int) -> list[tuple[float, int]]:
        connection, answers = http.client.HTTPConnection("127.0.0.1", port, timeout=30), []
        for body in bodies:
            started = time.perf_counter()
            connection.request("POST", "/invocations", body, {"Content-Type": "application/json"})
            (response := connection.getresponse()).read()
            answers.append((1000 * (time.perf_counter() - started), response.status))
        return answers

    with served("serve", folder) as running, ThreadPoolExecutor(CLIENTS) as pool:
        started = time.perf_counter()
        times, statuses = np.concatenate(list(pool.map(client, [running.port] * CLIENTS))).T
        seconds = time.perf_counter() - started
    return {
        "requests": len(times),
        "errors": int((statuses != 200).sum()),
        "median_ms": np.median(times),
        "p99_ms": np.quantile(times, 0.99),
        "requests_a_second": len(times) / seconds,
    }


def main() -> None:
    with TemporaryDirectory() as name:
        table = mixed_table(Path(name, "table.csv"), 10_000)
        folder = project(Path(name, "project"), table)
        timed("dvc", "repro", cwd=folder)
        rows = pd.read_csv(table)
        features = for_peers(rows)
        save(
            "predicting",
            {
                "one_row": one_row(folder, rows, features),
                "server": server(folder, rows),
                "large_file": large_file(folder, features, rows["y"]),
            },
        )


if __name__ == "__main__":
    main()
