"""What was decided about a table at fit. It is stored with the model."""

from typing import Literal

from pydantic import Field

from tabfit.records import Record

Kind = Literal["number", "category", "date"]
Role = Literal["feature", "target", "weight", "helper", "left out"]


class Column(Record):
    name: str
    kind: Kind | None
    role: Role
    """A helper is read for the split or for lags, but is no feature itself."""
    reason: str
    unit: str = ""
    is_fraction: bool = False
    """Its values lay within ±1, so `12%` means 0.12 here. With a unit: some of them did."""
    counts_thousands: bool = False
    """Its values were whole and reached the thousands, so `1.250` means 1250 here."""
    spellings: dict[str, str] = {}
    """How the first categories were written, where that differs from their keys."""
    keeps_case: bool = False
    form: Literal["plain", "clock", "month name"] = "plain"

    def shown(self, key: str) -> str:
        return self.spellings.get(key, key)

    @property
    def label(self) -> str:
        return self.kind if self.kind and self.role == "feature" else self.role


class DatetimeSpec(Record):
    """A point in time, from one date column or assembled from several columns."""

    name: str
    parts: dict[Literal["date", "year", "month", "day", "hour", "minute"], str]


class Schema(Record):
    columns: list[Column]
    moments: list[DatetimeSpec]
    missing: list[str]
    headerless_names: list[str]
    separator: str | None
    decimal: str | None = None
    day_first: dict[str, bool] = Field(default_factory=dict)

    def with_role(self, *roles: Role) -> list[Column]:
        return [column for column in self.columns if column.role in roles]

    def name_of(self, role: Role) -> str | None:
        return next((column.name for column in self.with_role(role)), None)

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def date_columns(self) -> list[str]:
        """Those that make up the moments."""
        return [name for moment in self.moments for name in moment.parts.values()]

    @property
    def target(self) -> str:
        name = self.name_of("target")
        assert name is not None, "only `inspect` reads a table without a target"
        return name
