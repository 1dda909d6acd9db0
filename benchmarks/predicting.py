"""Predicting beside peers: files, tables in memory, one row, a server, and --explain.

python benchmarks/predicting.py [FOLDER] [--parts files memory row server explain] [--scale 0.02]
"""

import argparse
import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from catboost_predict import for_peers
from common import HERE, save, timed
from contenders import Contenders, all_contenders, wide_rows
from serving import servers

import tabfit

# AVX2, without AVX-512 and so without bfloat16. CatBoost's `predict` uses neither.
OLDER_PROCESSOR = (
    "OPENBLAS_CORETYPE=Haswell",
    "NPY_DISABLE_CPU_FEATURES=X86_V4 AVX512_ICL AVX512_SPR",
)
PREDICT = ("predict", "--output", "predicted.csv")


def in_turns(repeats: int, **work: Callable[[], object]) -> dict[str, float]:
    """The median seconds of each. They take turns, so that a busy moment slows them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(repeats):
        for name, run in work.items():
            started = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - started)
    return {f"{name}_seconds": float(np.median(times)) for name, times in seconds.items()}


def files(contenders: Contenders, rows: int) -> dict[str, float]:
    """Whole processes. tabfit also writes intervals."""
    run, file = partial(timed, cwd=contenders.folder), contenders.file(rows)
    command = ("tabfit", *PREDICT, file, "--model", contenders.tabfit)
    peer = (sys.executable, HERE / "catboost_predict.py", contenders.catboost, file, "peer.csv")
    found = in_turns(
        3,
        tabfit=partial(run, *command),
        older_processor=partial(run, "env", *OLDER_PROCESSOR, *command),
        peer=partial(run, *peer),
    )
    return found | {
        "times_as_fast": found["peer_seconds"] / found["tabfit_seconds"],
        "times_as_fast_on_older": found["peer_seconds"] / found["older_processor_seconds"],
    }


def memory(contenders: Contenders, rows: int) -> dict[str, Any]:
    """CatBoost's rows are prepared beforehand; tabfit's are as `read_csv` gives them."""
    model, peer = tabfit.load(contenders.tabfit), CatBoostRegressor()
    peer.load_model(contenders.catboost)
    frame, results = pd.read_csv(contenders.file(rows)), {}
    for count, repeats in ((rows // 10, 7), (rows, 3)):
        found = in_turns(
            repeats,
            tabfit=partial(model.predict, frame[:count].drop(columns="target")),
            peer=partial(peer.predict, for_peers(frame[:count])),
        )
        results[count] = found | {"times_as_fast": found["peer_seconds"] / found["tabfit_seconds"]}
    return results


def row(contenders: Contenders, rows: int) -> dict[str, float]:
    """The pipeline's row is prepared beforehand; tabfit's is raw."""
    model, pipeline = tabfit.load(contenders.tabfit), contenders.pipeline
    frame = contenders.training[: max(20, rows // 1000)]
    raw, features = frame.drop(columns="target"), for_peers(frame)

    def milliseconds(predict: Callable[[Any], object], inputs: list[Any]) -> float:
        given = iter(inputs)
        return 1000 * in_turns(len(inputs), it=lambda: predict(next(given)))["it_seconds"]

    stretches = [
        (
            milliseconds(model.predict, [raw.iloc[[at]] for at in stretch]),
            milliseconds(
                model.predict, [[record] for record in raw.iloc[stretch].to_dict("records")]
            ),
            milliseconds(pipeline.predict, [features.iloc[[at]] for at in stretch]),
        )
        for stretch in np.array_split(np.arange(len(frame)), 10)
    ]
    as_frame, as_dict, peer = np.median(stretches, axis=0)
    return {
        "tabfit_ms": as_frame,
        "tabfit_dict_ms": as_dict,
        "peer_ms": peer,
        "share_of_the_time": as_frame / peer,
    }


def explain(contenders: Contenders, scale: float) -> dict[str, Any]:
    """Beside 0.1.0 on the mixed table, and then what --explain adds as tables get wider."""
    run, file = partial(timed, cwd=contenders.folder), contenders.file(int(100_000 * scale))
    found: dict[str, Any] = in_turns(
        1,
        tabfit=partial(run, "tabfit", *PREDICT, file, "--explain", "--model", contenders.tabfit),
        release=partial(run, *contenders.release(*PREDICT, file, "--explain")),
    )
    found["times_as_fast"] = found["release_seconds"] / found["tabfit_seconds"]
    for columns in (20, 80, 320):
        folder, rows = contenders.folder.with_name(f"wide_{columns}"), int(10_000 * scale)
        wide = Contenders(folder, partial(wide_rows, columns), max(200, int(2000 * scale)))
        command = ("tabfit", *PREDICT, wide.file(rows), "--model", wide.tabfit)
        run = partial(timed, *command, cwd=folder)
        plain, explained = run().seconds, run("--explain").seconds
        found[f"{columns}_columns"] = {
            "added_seconds": explained - plain,
            "microseconds_a_cell": 1e6 * (explained - plain) / (rows * columns),
        }
    return found


FOR_EACH_TABLE = {"files": files, "memory": memory, "row": row}
FOR_THE_MIXED_TABLE = {"server": servers, "explain": explain}


def main() -> None:
    parts = [*FOR_EACH_TABLE, *FOR_THE_MIXED_TABLE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="of the real tables, as accuracy.py's")
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    parser.add_argument("--scale", type=float, default=1, help="of all sizes; only 1 is stored")
    arguments = parser.parse_args()
    scale = arguments.scale
    warnings.simplefilter("ignore", tabfit.TabfitWarning)
    with TemporaryDirectory() as scratch:
        tables = all_contenders(Path(scratch), arguments.folder, max(500, int(10_000 * scale)))
        for part in arguments.parts:
            if measure := FOR_EACH_TABLE.get(part):
                results = {name: measure(table, int(1e6 * scale)) for name, table in tables.items()}
            else:
                results = FOR_THE_MIXED_TABLE[part](tables["mixed"], scale)
            if scale == 1:
                save(f"predicting_{part}", results)
            else:
                print(json.dumps({part: results}, indent=1))


if __name__ == "__main__":
    main()
