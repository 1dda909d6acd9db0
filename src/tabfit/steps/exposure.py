"""`data.exposure`: the column that a prediction is in proportion to, such as years insured."""

from collections.abc import Iterator
from typing import Self

from tabfit.arrays import count_refused
from tabfit.errors import TabfitError, counted
from tabfit.reading.rows import Rows
from tabfit.steps import FeatureStep, RawFeature, TrainingSample


class ExposureStep(FeatureStep):
    order = 9

    column: str

    @classmethod
    def fit(cls, sample: TrainingSample) -> Self | None:
        name = sample.schema.name_of("exposure")
        return cls(column=name) if name else None

    def transform(self, rows: Rows) -> Iterator[RawFeature]:
        values = rows.values[self.column]
        if wrong := count_refused(~(values >= 0)):
            raise TabfitError(
                f"The exposure {self.column!r} is blank or negative in {counted(wrong, 'row')}. "
                "Each row needs one, as its prediction is in proportion to it."
            )
        yield RawFeature(self.column, self.column, values, is_exposure=True)

    @property
    def required_columns(self) -> list[str]:
        return [self.column]
