"""The server's part of predicting.py: one-row requests from several clients, on loopback."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from catboost_predict import for_peers
from common import served
from contenders import Contenders

CLIENTS, SECONDS, LARGE_BYTES = 8, 5, 83_000_000
MLFLOW_SERVE = "mlflow models serve -m pipeline --env-manager local --host 127.0.0.1"


def post(connection: HTTPConnection, body: bytes, kind: str = "application/json") -> float:
    """Milliseconds until the reply is read."""
    started = time.perf_counter()
    connection.request("POST", "/invocations", body, {"Content-Type": kind})
    reply = (response := connection.getresponse()).read()
    assert response.status == 200, reply
    return 1000 * (time.perf_counter() - started)


def connect(port: int) -> closing[HTTPConnection]:
    return closing(HTTPConnection("127.0.0.1", port, timeout=120))


def as_body(rows: pd.DataFrame) -> bytes:
    return b'{"dataframe_records": %s}' % rows.to_json(orient="records").encode()


def under_load(port: int, rows: pd.DataFrame, seconds: float) -> dict[str, float]:
    records = json.loads(rows[:1000].to_json(orient="records"))
    bodies = [json.dumps({"dataframe_records": [record]}).encode() for record in records]

    def client(until: float) -> list[float]:
        times, requests = [], cycle(bodies)
        with connect(port) as connection:
            while not times or time.perf_counter() < until:
                times.append(post(connection, next(requests)))
        return times

    client(0)  # The first request may import something.
    with ThreadPoolExecutor(CLIENTS) as pool:
        started = time.perf_counter()
        times = np.concatenate(list(pool.map(client, [started + seconds] * CLIENTS)))
    return {
        "requests_a_second": len(times) / (time.perf_counter() - started),
        "median_ms": np.median(times),
        "p99_ms": np.quantile(times, 0.99),
    }


def beside_large_request(port: int, small: bytes, large: bytes, kind: str) -> dict[str, float]:
    with connect(port) as first, connect(port) as second, ThreadPoolExecutor(1) as pool:
        reply, times = pool.submit(post, first, large, kind), []
        while not times or not reply.done():
            times.append(post(second, small))
            time.sleep(0.01)
    return {
        "megabytes": len(large) / 1e6,
        "seconds": reply.result() / 1000,
        "slowest_small_request_ms": max(times),
    }


def servers(contenders: Contenders, scale: float) -> dict[str, Any]:
    """The pipeline's rows are prepared beforehand; tabfit's are raw."""
    import mlflow.sklearn

    folder, seconds = contenders.folder, SECONDS * scale
    raw, results = contenders.training.drop(columns="target"), {}
    with served(["tabfit", "serve", "--model", contenders.tabfit], folder) as server:
        results["tabfit"] = under_load(server.port, raw, seconds)
        for kind, write in {
            "application/json": as_body,
            "text/csv": lambda rows: rows.to_csv(index=False).encode(),
        }.items():
            count = int(scale * LARGE_BYTES * len(raw) / len(write(raw)))
            large = write(raw.sample(count, replace=True, random_state=0))
            results[kind] = beside_large_request(server.port, as_body(raw[:1]), large, kind)
    with served(contenders.release("serve"), folder) as server:
        results["0.1.0"] = under_load(server.port, raw, seconds)
    mlflow.sklearn.save_model(
        contenders.pipeline,
        folder / "pipeline",
        serialization_format="cloudpickle",
        pip_requirements=[],
    )
    with served(MLFLOW_SERVE.split(), folder) as server:
        results["mlflow"] = under_load(server.port, for_peers(contenders.training), seconds)
    for peer in (results["0.1.0"], results["mlflow"]):
        peer["times_as_many"] = results["tabfit"]["requests_a_second"] / peer["requests_a_second"]
    return results
