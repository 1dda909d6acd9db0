"""The type and range of each setting. Their defaults and meanings are in conf/."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import PydanticCustomError

from tabfit.errors import TabfitError, listing
from tabfit.records import Record, kind_names

RecordType = TypeVar("RecordType", bound=Record)
MOST_FOLDS, MOST_FORMULAS = 50, 100


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple | dict) else [] if value is None else [value]


def _kind_in(package: str, *further: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in (names := [*further, *kind_names(package)]):
            raise PydanticCustomError("kind", f"Input should be one of {listing(names)}")
        return name

    return AfterValidator(check)


OneOrMany = BeforeValidator(_as_list)
Names = Annotated[list[str], OneOrMany]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]
Level = Annotated[float, Field(gt=0, lt=1)]
Seed = Annotated[int, Field(ge=0)]
Lags = Annotated[list[Annotated[str, Field(pattern=r"^(mean_)?[1-9]\d{0,5}$")]], OneOrMany]


class ReadingSettings(Record):
    """How a file was saved. Whatever is left open is read off the file."""

    encoding: str | None = None
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    header: bool | None = None
    columns: Names = Field(default_factory=list)
    sheet: str | None = None
    missing: Names = Field(default_factory=list)


class DataSettings(ReadingSettings):
    path: str
    test_path: str | None = None
    target: str | None
    weight: str | None
    exposure: str | None = None
    drop: Names
    keep_case: Names = Field(default_factory=list)
    roles: dict[str, Literal["number", "category", "date", "text"]]


class SplitSettings(Record):
    by: Annotated[str, _kind_in("splitters", "auto")]
    column: str | None
    test_size: Share
    folds: Annotated[int, Field(ge=2, le=MOST_FOLDS)]
    drop_outliers: bool = True
    seed: Seed


class FeatureSettings(Record):
    scaling: Literal["robust", "standard", "quantile", "none"]
    log_target: bool
    missing_flags: bool
    one_hot_levels: Count
    id_effects: bool = True
    calendar: bool
    holidays: str | None
    lags: Annotated[dict[str, Lags] | Lags, OneOrMany]
    lag_groups: Names
    horizon: Count
    derive: Annotated[dict[str, str], Field(max_length=MOST_FORMULAS)] = {}
    known_ahead: Names = Field(default_factory=list)
    season: Count | None = None


class ModelSettings(Record):
    """What all models share. The class that `_target_` names checks the rest when it is built."""

    model_config = ConfigDict(extra="allow")

    name: str
    kind: str
    """The shipped preset that supplies missing values and the search space."""
    loss: Annotated[str, _kind_in("objectives")]
    huber_delta: Positive
    quantile: Level
    tweedie_power: Annotated[float, Field(gt=1, lt=2)] = 1.5
    monotone: dict[str, Literal["up", "down"]] = {}
    scale_target: bool
    adjust_predictions: bool = True
    optimizer: str
    lr: Positive
    weight_decay: NonNegative | None
    schedule: Literal["constant", "linear", "cosine", "plateau"]
    warmup: Share
    epochs: Count | None
    effort: Positive
    batch_size: Count | Literal["full"] | None
    shuffle: bool
    checks: Count
    patience: Count | None
    restore_best: bool


class IntervalSettings(Record):
    level: Level


class TrackingSettings(Record):
    """`uri` and `project` say where runs go, and are no part of a run's own settings."""

    experiment: str | None = None
    uri: str | None = Field(None, exclude=True)
    project: str | None = Field(None, exclude=True)


class Settings(Record):
    experiment: str | None
    seed: Seed
    metric: str = "auto"
    data: DataSettings
    split: SplitSettings
    features: FeatureSettings
    model: ModelSettings
    intervals: IntervalSettings
    trainer: dict[str, Any]
    tracking: TrackingSettings

    def flat(self) -> dict[str, Any]:
        """Every setting by its one spelling, such as `model.lr`."""
        return dict(flatten(self.model_dump()))


# Settings whose keys are the user's column names.
BY_COLUMN = ("data.roles", "model.monotone", "features.lags", "features.derive")


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Values by dotted key. A mapping that such keys cannot spell stays one value."""
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and ("." not in key or _has_plain_keys(key, value)):
            yield from flatten(value, f"{key}.")
        else:
            yield key, value


def _has_plain_keys(key: str, mapping: Mapping[Any, Any]) -> bool:
    are_plain = all(isinstance(name, str) and name.isidentifier() for name in mapping)
    return bool(mapping) and are_plain and key not in BY_COLUMN


def key_path(key: str) -> list[str]:
    """The parts of a dotted key. A column's name is one part, even with a dot in it."""
    return key.split(".", 2 if key.startswith(BY_COLUMN) else -1)


def validated(kind: type[RecordType], tree: Mapping[str, Any], prefix: str = "") -> RecordType:
    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        problem = error.errors()[0]
        path = [str(part) for part in problem["loc"]]
        key = prefix + ".".join(path[:2])
        if key == "features.lags":
            raise TabfitError(
                "features.lags takes steps and windows, such as [1, 2, mean_7] for the target "
                "or {price: [1, 7]} for any column."
            ) from None
        reason = problem["msg"].replace("Input should", "it should")
        raise TabfitError(f"{key} cannot be {problem['input']!r}: {reason}.") from None
