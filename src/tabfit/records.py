"""Checked data that is stored as JSON, and protocols whose kinds are files."""

import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, computed_field, model_validator

from tabfit.errors import TabfitError, suggestion


class Record(BaseModel):
    """Checked data that is stored as JSON."""

    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, defer_build=True, ser_json_inf_nan="constants"
    )


class FrozenRecord(Record):
    model_config = ConfigDict(frozen=True)

    def replace(self, **changes: Any) -> Self:
        """A copy with other values, and without the cached properties of this one."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return self.model_construct(**fields | changes)


@cache
def kind_names(package: str) -> list[str]:
    """The files of one of tabfit's packages, such as `objectives`, without importing any."""
    return [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent / package)])]


class Kind(FrozenRecord):
    """Base of a protocol that is a package's `__init__.py`. Each other file there is one kind.

    The file's name is the kind's name, in settings and in stored JSON. So a new kind needs no
    entry anywhere, and loading a stranger's JSON can import nothing but those files.
    """

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kind(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    @classmethod
    def named(cls, name: str) -> type[Self]:
        package = cls.__module__.split(".")[1]
        if name not in (names := kind_names(package)):
            raise TabfitError(
                f"{name!r} is not among tabfit's {package}. {suggestion(name, names)}"
            )
        module = import_module(f"tabfit.{package}.{name}")
        classes = (value for value in vars(module).values() if isinstance(value, type))
        return next(c for c in classes if issubclass(c, cls) and c.__module__ == module.__name__)

    @model_validator(mode="wrap")
    @classmethod
    def _as_its_kind(cls, data: Any, validate: Any) -> Any:
        if not isinstance(data, dict) or "kind" not in data:
            return validate(data)
        fields = {name: value for name, value in data.items() if name != "kind"}
        return cls.named(data["kind"]).model_validate(fields)
