"""Which earlier values and rolling means a model uses."""

import numpy as np

from tabfit.errors import TabfitError
from tabfit.reading.dates import DAY, as_datetimes
from tabfit.reading.rows import Levels, Rows
from tabfit.reading.schema import Schema
from tabfit.reading.text import require_name
from tabfit.records import Record
from tabfit.settings.schema import FeatureSettings
from tabfit.splitters import Splitter

# A key is a group's number and a time in one integer, so that one sorted array serves all groups.
GROUP_STRIDE = 1 << 38
JOINER = "\x1f"


class Lag(Record):
    """The mean of a column from `newest` to `oldest` steps ago."""

    name: str
    column: str
    newest: int
    oldest: int


class Series(Record):
    """The values of one column, by group and time."""

    groups: list[str]
    times: list[int]
    values: list[float]


class Lags(Record):
    moment: str
    groups: list[str]
    horizon: int
    lags: list[Lag]
    step: int = 1
    in_months: bool = False
    at_month_end: bool = False
    tail: dict[str, Series] = {}
    """The newest history, as far back as the lags reach."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(lag.column for lag in self.lags))

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([self.moment, *self.groups, *self.columns]))

    def ticks(self, seconds: np.ndarray) -> np.ndarray:
        stamps = as_datetimes(seconds)
        ticks = (stamps.astype("datetime64[M]") if self.in_months else stamps).view(np.int64)
        return np.where(np.isnan(seconds), -GROUP_STRIDE // 3, ticks)

    def seconds(self, ticks: np.ndarray) -> np.ndarray:
        if not self.in_months:
            return ticks.astype(np.float64)
        starts = (ticks + self.at_month_end).astype("datetime64[M]").astype("datetime64[s]")
        return starts.view(np.int64) - float(DAY * self.at_month_end)

    def next_rows(self) -> Rows:
        """For each group, the steps after its history that can be forecast."""
        last: dict[str, int] = {}
        for series in self.tail.values():
            for group, time in zip(series.groups, series.times, strict=True):
                last[group] = max(time, last.get(group, time))
        ahead = np.arange(1, self.horizon + 1) * self.step
        ticks = np.add.outer(np.array(list(last.values())), ahead).ravel()
        rows = Rows(len(ticks), {self.moment: self.seconds(ticks)})
        codes = np.arange(len(last)).repeat(self.horizon)
        for at, name in enumerate(self.groups):
            rows.levels[name] = Levels(codes, [group.split(JOINER)[at] for group in last])
        return rows


def plan_lags(settings: FeatureSettings, schema: Schema, split: Splitter) -> Lags | None:
    wanted = settings.lags if isinstance(settings.lags, dict) else {schema.target: settings.lags}
    numbers = [c.name for c in schema.columns if c.kind == "number" and c.role != "left out"]
    lags = []
    for given, spellings in wanted.items():
        column = require_name(given, numbers, "features.lags (columns of numbers)")
        for spelling in dict.fromkeys(spellings):
            steps = int(spelling.removeprefix("mean_"))
            newest = settings.horizon if spelling.startswith("mean_") else steps
            oldest = newest + steps - 1 if spelling.startswith("mean_") else steps
            if newest < settings.horizon:
                raise TabfitError(
                    f"features.lags: a value {steps} step(s) old is not yet known at "
                    f"features.horizon={settings.horizon}."
                )
            lags.append(
                Lag(name=f"{column}_{spelling}", column=column, newest=newest, oldest=oldest)
            )
    if not lags:
        return None
    moments = [moment.name for moment in schema.moments]
    if split.column not in moments and len(moments) != 1:
        fix = "set split.column" if moments else "for a column of years, set data.roles={year:date}"
        raise TabfitError(f"features.lags needs one date, and the table has {len(moments)}: {fix}.")
    if (
        split.holds_rows_out
        and not split.is_forecast
        and any(lag.column == schema.target for lag in lags)
    ):
        raise TabfitError(
            "Lags of the target need split.by=time, or test rows would feed training."
        )
    readable = [column.name for column in schema.with_role("feature", "helper")]
    return Lags(
        moment=split.column if split.column in moments else moments[0],
        groups=[
            require_name(name, readable, "features.lag_groups") for name in settings.lag_groups
        ],
        horizon=settings.horizon,
        lags=lags,
    )
