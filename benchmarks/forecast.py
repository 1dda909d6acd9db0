"""Forecasts of panels of series: MASE, coverage and CPU time, beside statsforecast and mlforecast.

python benchmarks/forecast.py FOLDER [--peers PYTHON] [--panels NAME ...] [--back N] [KEY=VALUE ...]

FOLDER holds panels.json and one NAME.csv.gz for each panel, with the columns series, date and y.
PYTHON is an interpreter that has statsforecast, mlforecast and lightgbm.
"""

import json
import os
import subprocess
import time
import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")

import numpy as np
import pandas as pd

# The median of amazon/chronos-2 through chronos-forecasting 3.0.0, given the known columns.
CHRONOS_2 = {
    "m3_yearly": 2.996,
    "m3_quarterly": 1.162,
    "m3_monthly": 0.813,
    "tourism_monthly": 1.423,
    "tourism_quarterly": 1.566,
    "chicago_stations": 0.674,
    "pizza_sales": 0.730,
    "bike_riders": 0.646,
}
Forecaster = Callable[[pd.DataFrame, pd.DataFrame, dict], np.ndarray]


def longest_season(panel: dict) -> int:
    return 168 if panel["step"] == "h" else panel["season"]


def seasonal_naive(train: pd.DataFrame, future: pd.DataFrame, panel: dict) -> np.ndarray:
    last = train.groupby("series")["y"].tail(season := longest_season(panel)).to_numpy()
    return last.reshape(-1, season)[:, np.arange(panel["horizon"]) % season].reshape(-1, 1)


def tabfit_forecast(
    train: pd.DataFrame, future: pd.DataFrame, panel: dict, overrides: list[str]
) -> np.ndarray:
    from tabfit import Regressor

    given = [f"features.horizon={panel['horizon']}", f"features.known_ahead={panel['known_ahead']}"]
    model = Regressor("forecast", given + overrides).fit(train.drop(columns="y"), train["y"])
    return model.predictor_.predict_frame(future).to_numpy()


def tabfit_mlp(train: pd.DataFrame, future: pd.DataFrame, panel: dict) -> np.ndarray:
    from tabfit import Regressor

    horizon, season = panel["horizon"], longest_season(panel)
    first = -(-horizon // season) * season
    steps = {*range(horizon, horizon + 3), *range(first, first + 3 * season, season)}
    lags = [*sorted(steps), f"mean_{max(season, 2)}", f"mean_{4 * season}"]
    model = Regressor("mlp", {"features.horizon": horizon, "features.lags": lags})
    return model.fit(train.drop(columns="y"), train["y"]).predict(future)[:, None]


def ets_and_theta(train: pd.DataFrame, future: pd.DataFrame, panel: dict) -> np.ndarray:
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS, AutoTheta

    models = [model(season_length=panel["season"]) for model in (AutoETS, AutoTheta)]
    recent = train.groupby("series").tail(2000)[["series", "date", "y"]]
    found = StatsForecast(models, freq=panel["step"]).forecast(
        df=recent, h=panel["horizon"], id_col="series", time_col="date"
    )
    return found[["AutoETS", "AutoTheta"]].mean(axis=1).to_numpy()[:, None]


def lightgbm(train: pd.DataFrame, future: pd.DataFrame, panel: dict) -> np.ndarray:
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.target_transforms import Differences, LocalStandardScaler

    season = panel["season"]
    lags = {*range(1, max(season, 4) + 1), 2 * season, longest_season(panel)}
    calendar = {"h": ["hour", "dayofweek"], "D": ["dayofweek"], "YS": []}
    model = MLForecast(
        LGBMRegressor(objective="l1", n_estimators=300, n_jobs=1, verbose=-1),
        freq=panel["step"],
        lags=sorted(lags),
        date_features=calendar.get(panel["step"], ["month"]),
        # Trees cannot follow a trend, so slow series are differenced.
        target_transforms=[Differences([season])] * (panel["step"] not in "hD")
        + [LocalStandardScaler()],
    ).fit(train, id_col="series", time_col="date", static_features=[])
    found = model.predict(panel["horizon"], X_df=future if panel["known_ahead"] else None)
    return found[["LGBMRegressor"]].to_numpy()


def measure(forecaster: Forecaster, folder: Path, panel: dict, back: int) -> dict[str, float]:
    """On the last `horizon` rows of each series, once `back` horizons are cut off the end."""
    frame = pd.read_csv(folder / f"{panel['name']}.csv.gz", parse_dates=["date"])
    frame = frame.sort_values(["series", "date"], ignore_index=True)
    horizons_left = frame.groupby("series").cumcount(ascending=False) // panel["horizon"]
    train, test = frame[horizons_left > back], frame[horizons_left == back]
    started = time.process_time()
    predictions, *bounds = forecaster(train, test.drop(columns="y"), panel).T
    figures = {"cpu_seconds": time.process_time() - started}
    naive_errors = train.groupby("series")["y"].diff(panel["season"]).abs()
    errors = (test["y"] - predictions).abs().groupby(test["series"]).mean()
    figures["mase"] = (errors / naive_errors.groupby(train["series"]).mean()).mean()
    if bounds:
        figures["coverage"] = test["y"].between(*bounds).mean()
    return figures


def summary(by_panel: dict[str, dict[str, float]]) -> dict[str, float]:
    frame = pd.DataFrame(by_panel).T
    ratios = (frame["mase"] / pd.Series(CHRONOS_2)).dropna()
    figures = {"over_chronos_2": np.exp(np.log(ratios).mean())}
    figures["cpu_seconds"] = frame["cpu_seconds"].sum()
    return figures | ({"coverage": frame["coverage"].mean()} if "coverage" in frame else {})


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*", help="tabfit's settings")
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--panels", nargs="+")
    parser.add_argument("--methods", nargs="+", default=["naive", "tabfit", "tabfit_mlp"])
    parser.add_argument("--back", type=int, default=0, help="to tune on earlier rows")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    forecasters: dict[str, Forecaster] = {
        "naive": seasonal_naive,
        "tabfit": partial(tabfit_forecast, overrides=arguments.overrides),
        "tabfit_mlp": tabfit_mlp,
        "statsforecast": ets_and_theta,
        "mlforecast": lightgbm,
    }
    panels = json.loads((arguments.folder / "panels.json").read_text())
    panels = [panel for panel in panels if panel["name"] in (arguments.panels or [panel["name"]])]

    peers = None
    if arguments.peers:  # Side by side, each on one core.
        command = [arguments.peers, __file__, arguments.folder, "--back", str(arguments.back)]
        command += ["--methods", "statsforecast", "mlforecast", "--panels"]
        peers = subprocess.Popen([*command, *(p["name"] for p in panels)], stdout=subprocess.PIPE)
    results = {
        method: {
            panel["name"]: measure(forecasters[method], arguments.folder, panel, arguments.back)
            for panel in panels
        }
        for method in arguments.methods
    }
    results = {method: found | {"all": summary(found)} for method, found in results.items()}
    if not peers:
        print(json.dumps(results))
        return
    from common import save

    results |= json.loads(peers.communicate()[0].splitlines()[-1])
    is_whole = not (arguments.panels or arguments.back or arguments.overrides)
    save("forecast", results) if is_whole else print(json.dumps(results))


if __name__ == "__main__":
    main()
