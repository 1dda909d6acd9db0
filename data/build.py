"""Rebuild the shipped tables: `pip install vega_datasets bokeh_sampledata`, then run this."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent


def seattle() -> pd.DataFrame:
    weather = pd.read_csv(
        files("vega_datasets") / "_data/seattle-weather.csv", parse_dates=["date"]
    )
    actual = (weather.set_index("date")["temp_max"] * 9 / 5 + 32).round().astype(int)
    days = actual["2013":].index

    def average(day: pd.Timestamp) -> float:
        """Within a week of the same day, in earlier years only."""
        earlier = actual[: str(day.year - 1)]
        gap = np.abs(earlier.index.day_of_year - day.day_of_year)
        return round(earlier[np.minimum(gap, 365 - gap) <= 7].mean(), 1)

    averages = np.array([average(day) for day in days])
    noise = np.random.default_rng(0).uniform(-20, 20, len(days))
    return pd.DataFrame(
        {
            "year": days.year,
            "month": days.month,
            "day": days.day,
            "week": np.array(["Mon", "Tues", "Wed", "Thurs", "Fri", "Sat", "Sun"])[
                days.day_of_week
            ],
            "temp_2": actual.shift(2, fill_value=0)[days].to_numpy(),
            "temp_1": actual.shift(1, fill_value=0)[days].to_numpy(),
            "average": averages,
            "actual": actual[days].to_numpy(),
            "friend": (averages + noise).round().astype(int),
        }
    )


def countries() -> pd.DataFrame:
    table = pd.read_csv(files("bokeh_sampledata") / "_data/gapminder.csv.gz")
    names = {"country": "Country", "fertility": "Birth rate", "life_expectancy": "Life expectancy"}
    return table.loc[table["year"] == 2010, list(names)].dropna().rename(columns=names)


def line() -> pd.DataFrame:
    random = np.random.default_rng(0)
    x = random.normal(0, 0.55, 1000)
    return pd.DataFrame({"x": x, "y": 0.1 * x + 0.3 + random.normal(0, 0.03, 1000)}).round(6)


def sine() -> pd.DataFrame:
    x = np.linspace(-3, 3, 100)
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 100)
    return pd.DataFrame({"x": x, "y": np.sin(x) + noise}).round(6)


if __name__ == "__main__":
    for table in (seattle, line, sine):
        table().to_csv(HERE / f"{table.__name__}.csv", index=False, lineterminator="\n")
    countries().to_csv(HERE / "birth_life.tsv", sep="\t", index=False, lineterminator="\n")
