"""Made-up tables of any size for each kind of model, and the settings that go with them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from catboost_predict import for_peers
from common import mixed_table
from forecast_sizes import HORIZON, sales

WORDS, WORDS_A_ROW = 30_000, 14


class Kind(NamedTuple):
    write: Callable[[Path, int], object]
    """Writes so many rows."""
    for_catboost: Callable[[pd.DataFrame], pd.DataFrame]
    catboost: dict[str, Any] = {}
    target: str = "y"
    model: str = "mlp"
    overrides: tuple[str, ...] = ()


def adverts(path: Path, rows: int) -> None:
    """Two numbers and a text of about 100 characters, whose words follow Zipf's law."""
    random = np.random.default_rng(0)
    letters = random.choice(list("eeeettaaooiinnsshrdlcumwfgypbvk"), (WORDS, 10))
    lengths = random.integers(3, 11, WORDS)
    words = pa.array(["".join(row[:n]) for row, n in zip(letters, lengths, strict=True)])
    effects = random.normal(size=WORDS) * (random.random(WORDS) < 0.2)
    shares = 1 / np.arange(3, WORDS + 3)
    offsets = np.r_[0, (1 + random.poisson(WORDS_A_ROW - 1, rows)).cumsum()]
    drawn = random.choice(WORDS, offsets[-1], p=shares / shares.sum())
    area, age = random.uniform(20, 200, rows).round(1), random.integers(80, size=rows)
    y = area / 30 + np.sin(age / 10) + np.add.reduceat(effects[drawn], offsets[:-1])
    text = pc.binary_join(pa.ListArray.from_arrays(offsets, words.take(drawn)), " ")
    columns = {"area": area, "age": age, "text": text, "y": random.normal(y).round(3)}
    pyarrow.csv.write_csv(pa.table(columns), path)


def policies(path: Path, rows: int) -> None:
    """Three numbers, a category, the years insured and a count."""
    random = np.random.default_rng(0)
    age, power, zone = (random.integers(*ends, rows) for ends in ((18, 90), (40, 250), (0, 12)))
    density, years = random.lognormal(5, 1, rows).round(), random.uniform(0.1, 3, rows).round(2)
    rate = np.exp((age < 25) + power / 200 + np.sin(zone) / 3 + np.log(density) / 10 - 2)
    columns = {"age": age, "power": power, "density": density, "years": years}
    columns |= {"zone": np.array(list("ABCDEFGHIJKL"))[zone], "y": random.poisson(rate * years)}
    pyarrow.csv.write_csv(pa.table(columns), path)


def daily_sales(path: Path, rows: int) -> None:
    days = min(rows // 4, 500)
    sales(path, rows // days, days)


def _with_lags(frame: pd.DataFrame) -> pd.DataFrame:
    lags = {f"lag{n}": frame.groupby("item")["units"].shift(HORIZON + n) for n in range(14)}
    return pd.DataFrame(lags | {"weekday": pd.to_datetime(frame["date"]).dt.weekday})


def _with_zones(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.drop(columns="y").astype({"zone": "category"})


KINDS = {
    "table": Kind(mixed_table, lambda frame: for_peers(frame.rename(columns={"y": "target"}))),
    "forecast": Kind(
        daily_sales, _with_lags, {}, "units", "forecast", (f"features.horizon={HORIZON}",)
    ),
    "text": Kind(adverts, lambda frame: frame.drop(columns="y"), {"text_features": ["text"]}),
    "counts": Kind(
        policies,
        _with_zones,
        {"loss_function": "Poisson"},
        overrides=("model.loss=poisson", "data.exposure=years"),
    ),
    "custom": Kind(
        policies, _with_zones, model="custom", overrides=("model.network._target_=my_net.Net",)
    ),
}
