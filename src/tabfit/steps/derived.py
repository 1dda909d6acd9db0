"""`features.derive`: columns that the model computes from others, at fit and at predict."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from tabfit.errors import counted, suggestion
from tabfit.reading.dates import DAY
from tabfit.reading.rows import Rows
from tabfit.reading.text import find_name
from tabfit.records import FrozenRecord
from tabfit.settings.schema import MOST_FORMULAS
from tabfit.steps import FeatureStep, RawFeature, TrainingSample
from tabfit.table.formulas import Formula, Value


class Derived(FrozenRecord):
    name: str
    text: str
    sources: dict[str, str]
    """For each name in the text, the column or the earlier formula that it stands for."""

    @cached_property
    def formula(self) -> Formula:
        return Formula(self.name, self.text)


class DerivedStep(FeatureStep):
    order = 1

    formulas: Annotated[list[Derived], Field(max_length=MOST_FORMULAS)]
    dates: list[str]
    """These columns count as days since 1970."""

    @property
    def requirements(self) -> tuple[str, ...]:
        return ("simpleeval",)

    @classmethod
    def fit(cls, sample: TrainingSample) -> Self | None:
        schema, formulas = sample.schema, list[Derived]()
        for name, text in sample.settings.features.derive.items():
            formula, earlier = Formula(name, text), [derived.name for derived in formulas]
            if find_name(name, [*schema.names, *schema.datetime_names]):
                raise formula.error("is the name of a column already")
            sources = {used: _source(used, formula, sample, earlier) for used in formula.names}
            formulas.append(Derived(name=name, text=text, sources=sources))
        dates = [column.name for column in schema.columns if column.kind == "date"]
        return cls(formulas=formulas, dates=dates) if formulas else None

    def transform(self, rows: Rows) -> Iterator[RawFeature]:
        columns: dict[str, Value] = {**rows.values, **rows.levels}
        columns |= {name: rows.values[name] / DAY for name in rows.values.keys() & self.dates}
        for derived in self.formulas:
            given = {used: columns[at] for used, at in derived.sources.items() if at in columns}
            columns[derived.name] = values = derived.formula(given)
            yield RawFeature(derived.name, derived.name, np.broadcast_to(values, (len(rows),)))

    def known_levels(self, column: str) -> list[str]:
        reading = (derived for derived in self.formulas if column in derived.sources.values())
        return [text for derived in reading for text in derived.formula.texts]

    @property
    def required_columns(self) -> list[str]:
        sources = (name for derived in self.formulas for name in derived.sources.values())
        return [name for name in dict.fromkeys(sources) if name not in self.origins]

    @property
    def origins(self) -> list[str]:
        return [derived.name for derived in self.formulas]

    def fit_warnings(self, used: set[str]) -> Iterator[str]:
        for name in self.origins:
            if name not in used:
                yield f"features.derive: {name!r} is constant or missing in the training rows."

    def gap_warning(
        self, origin: str, rows: int, was_complete: bool, examples: list[str]
    ) -> str | None:
        text = (
            f"The formula {origin!r} has no value in {counted(rows, 'row')}, unlike in training. "
            "A typical value stands in."
        )
        return text if was_complete else None


def _source(used: str, formula: Formula, sample: TrainingSample, earlier: list[str]) -> str:
    schema = sample.schema
    if (name := find_name(used, names := [*schema.names, *earlier])) is None:
        advice = suggestion(used, names).rstrip(".")
        raise formula.error(f"uses {used!r}, which is no column or earlier formula. {advice}")
    if name == schema.target:
        raise formula.error(
            f"uses the target {name!r}, which is unknown when predicting. For its earlier values, "
            "see features.lags"
        )
    if name not in earlier and not schema.column(name).kind:
        raise formula.error(f"uses {name!r}, which is empty")
    return name
