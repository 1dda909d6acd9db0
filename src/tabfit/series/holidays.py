"""Public holidays, and finding whose holidays a set of series keeps."""

import warnings
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from tabfit.arrays import find, possible_values
from tabfit.errors import TabfitError
from tabfit.reading.dates import DAY, EARLIEST, LATEST

COUNTRIES = (
    *("US", "GB-ENG", "DE", "FR", "IT", "ES", "NL", "BE", "AT", "CH", "SE", "NO", "DK", "FI"),
    *("PL", "CZ", "PT", "IE", "RU", "TR", "CA", "MX", "BR", "AR", "CO", "EC", "AU", "NZ"),
    *("JP", "KR", "CN", "IN", "ID", "SG", "ZA"),
)
# In standard errors.
LEAST_EVIDENCE = 4.0
NEWEST_DAYS = 5 * 365


def on_holiday(seconds: np.ndarray, place: str) -> np.ndarray:
    days, holidays = np.floor(seconds / DAY), _holidays(place)
    possible = possible_values(days, EARLIEST // DAY, LATEST // DAY)
    flags = [day in holidays for day in possible.astype("datetime64[D]").tolist()]
    return np.where(np.isnan(seconds), np.nan, find(possible[flags], days) >= 0)


def find_holidays(seconds: np.ndarray, series: np.ndarray, y: np.ndarray) -> str | None:
    """The country on whose holidays the series depart most from their weekday's usual values."""
    frame = pd.DataFrame({"day": seconds // DAY, "series": series, "y": y})
    frame = frame[frame["day"] > frame["day"].max() - NEWEST_DAYS]
    daily = frame.pivot_table("y", "day", "series")
    weeks = daily.groupby(daily.index % 7)
    usual = weeks.rolling(5, min_periods=3, center=True).median().droplevel(0)
    departures = (daily - usual).abs()
    # By rank, so that one storm which fell on some country's holiday proves nothing.
    ranks = (departures / departures.mean()).mean(axis=1).dropna().rank(pct=True)
    if len(ranks) < 100:
        return None
    scores = (ranks**4).to_numpy()
    scores = (scores - scores.mean()) / (scores.std() or 1)

    def evidence(country: str) -> float:
        found = scores[on_holiday(ranks.index.to_numpy() * DAY, country) > 0]
        return found.sum() / max(1, len(found)) ** 0.5

    with warnings.catch_warnings(action="ignore"):  # Some calendars cover only certain years.
        strongest, country = max((evidence(country), country) for country in COUNTRIES)
    return country if strongest >= LEAST_EVIDENCE else None


@cache
def _holidays(place: str) -> Any:
    import holidays

    country, _, region = place.upper().partition("-")
    try:
        return holidays.country_holidays(country, subdiv=region or None)
    except NotImplementedError:
        raise TabfitError(
            f"features.holidays: {place!r} is no known place. Use an ISO code, like DE or US-WA."
        ) from None
