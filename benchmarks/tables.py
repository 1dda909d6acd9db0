"""The reference tables. Their folder has a tasks.json that says how to read each."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd


@dataclass
class Task:
    folder: Path
    about: dict[str, Any]

    @property
    def name(self) -> str:
        return self.about["name"]

    def rows(self) -> pd.DataFrame:
        frame = pd.read_csv(
            self.folder / self.about["path"], **self.about.get("read_csv_kwargs", {})
        )
        frame = frame.drop(columns=self.about.get("drop", []))
        return frame.dropna(subset=self.about["target"]).reset_index(drop=True)

    def times(self, frame: pd.DataFrame) -> pd.Series | None:
        if "time_column" in self.about:
            return pd.to_datetime(
                frame[self.about["time_column"]], format=self.about["time_format"]
            )
        parts = self.about.get("time_parts", [])
        return pd.to_datetime(frame[parts]) if "day" in parts else None

    def split(self, suite: str, number: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
        frame = self.rows()
        if suite == "uci":
            test = frame.index.isin(self.uci_splits()[number])
            return frame[~test], frame[test]
        if suite == "future":
            frame = frame.loc[self.times(frame).sort_values(kind="stable").index]
        else:
            frame = frame.sample(frac=1, random_state=0)
        return frame[: int(0.8 * len(frame))], frame[int(0.8 * len(frame)) :]

    def uci_splits(self) -> list[list[int]]:
        splits = json.loads((self.folder / self.about["splits"]).read_text())
        return splits["test"] if isinstance(splits, dict) else splits

    def for_peers(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Text as categories; a time column as elapsed days, weekday, day of year and hour."""
        if "time_column" in self.about:
            times = self.times(frame)
            frame = frame.drop(columns=self.about["time_column"]).assign(
                elapsed=(times - times.min()).dt.total_seconds() / 86_400,
                day_of_week=times.dt.weekday,
                day_of_year=times.dt.day_of_year,
                hour_of_day=times.dt.hour,
            )
        frame = frame.copy()
        for name in frame.select_dtypes(exclude="number"):
            frame[name] = frame[name].astype(object).fillna("(missing)").astype("category")
        return frame.set_axis([f"c{at}" for at in range(frame.shape[1])], axis=1)


def tasks(folder: Path, suite: str) -> list[Task]:
    listed = json.loads((folder / "tasks.json").read_text())
    return [Task(folder, about) for about in listed if suite in about["suites"]]
