"""What was decided about a table at fit. It is stored with the model."""

from typing import Literal

from pydantic import Field

from tabfit.records import Record

Kind = Literal["number", "category", "date", "text"]
Role = Literal["feature", "target", "weight", "exposure", "helper", "left out"]


class Column(Record):
    """One column: what it holds, what it is for, and how training spelt it."""

    name: str
    kind: Kind | None
    role: Role
    """A helper is read for the split or for lags, but is no feature itself."""
    reason: str
    """For people to read."""
    is_id: bool = False
    """Nearly every row has its own code or number, whatever role it was given."""
    unit: str = ""
    is_fraction: bool = False
    """Its values lay within ±1, so `yes` may stand for 1."""
    size: float = 0
    """The rough size of its training values: it tells whether 12 or 0.12 stands for 12%."""
    counts_thousands: bool = False
    """Its values were whole and reached the thousands, so `1.250` means 1250 here."""
    spellings: dict[str, str] = {}
    """How the first categories were written, where that differs from their keys."""
    keeps_case: bool = False
    form: Literal["plain", "clock", "h:mm", "m:ss", "month name"] = "plain"
    """`h:mm` and `m:ss` are durations, and say what `44:46` means. Times are read as hours."""
    first_year: int = 1969
    """The start of the hundred years that two digits stand for."""
    zone: str | None = None
    """The time zone that all its training times shared, to which others are converted."""

    def shown(self, key: str) -> str:
        return self.spellings.get(key, key)

    @property
    def has_levels(self) -> bool:
        """Whether its cells are kept as text, in `Rows.levels`."""
        return self.kind in ("category", "text")

    @property
    def label(self) -> str:
        """The role as `inspect` shows it."""
        return self.kind if self.kind and self.role == "feature" else self.role


class DatetimeSpec(Record):
    """A point in time, from one date column or assembled from several columns."""

    name: str
    parts: dict[Literal["date", "year", "month", "day", "hour", "minute"], str]


class Schema(Record):
    """A table's columns, and the conventions of the file that it came from."""

    columns: list[Column]
    datetimes: list[DatetimeSpec]
    missing: list[str]
    headerless_names: list[str]
    separator: str | None
    decimal: str | None = None
    day_first: dict[str, bool] = Field(default_factory=dict)
    version: Literal[1, 2] = 1
    """Under 1, `12%` is 12, a timedelta is seconds, and fractions of a second are cut off."""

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
    def readable_names(self) -> list[str]:
        """The columns that can split the rows or tell series apart."""
        return [column.name for column in self.with_role("feature", "helper")]

    @property
    def possible_ids(self) -> list[str]:
        """The readable columns that are no part of a date, with the categories first."""
        columns = sorted(self.with_role("feature", "helper"), key=lambda c: c.kind != "category")
        dates = self.date_columns
        return [column.name for column in columns if column.name not in dates]

    @property
    def datetime_names(self) -> list[str]:
        return [spec.name for spec in self.datetimes]

    @property
    def date_columns(self) -> list[str]:
        """The columns that make up the datetimes."""
        return [name for spec in self.datetimes for name in spec.parts.values()]

    @property
    def target(self) -> str:
        name = self.name_of("target")
        assert name is not None, "only `inspect` reads a table without a target"
        return name
