"""Reading, typing and featurising 1 million rows × 20 mixed columns, beside pandas and skrub."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import skrub
from common import mixed_table, save

from tabfit.features.dataset import featurize
from tabfit.prepared import prepare
from tabfit.reading.formats import open_file
from tabfit.settings.compose import Composer


def with_tabfit(path: Path) -> None:
    """Also splits the rows, and writes the table and the arrays to disk."""
    settings = Composer(None).compose(["data.target=y"])
    with TemporaryDirectory() as folder:
        featurize(
            prepare(open_file(path, settings.data), settings, Path(folder)), settings, Path(folder)
        )


def with_skrub(path: Path) -> None:
    skrub.TableVectorizer().fit_transform(pd.read_csv(path).drop(columns="y"))


def main() -> None:
    seconds: dict[str, list[float]] = {"tabfit": [], "pandas_and_skrub": []}
    with TemporaryDirectory() as folder:
        path = mixed_table(Path(folder, "table.csv"), 1_000_000)
        for _ in range(3):
            for times, way in zip(seconds.values(), (with_tabfit, with_skrub), strict=True):
                started = time.perf_counter()
                way(path)
                times.append(time.perf_counter() - started)
    medians = {name: np.median(times) for name, times in seconds.items()}
    save(
        "reading",
        {"seconds": medians, "share_of_the_time": medians["tabfit"] / medians["pandas_and_skrub"]},
    )


if __name__ == "__main__":
    main()
