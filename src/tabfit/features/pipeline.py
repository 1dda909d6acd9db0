"""The fitted feature steps and scalers, which turn typed rows into one float32 matrix.

Its columns are [scaled numbers | signals and missing flags | category codes]. Codes become
one-hot columns only inside a network, which keeps the stored arrays small.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import SerializeAsAny

from tabfit.arrays import in_pieces, stack, which_may_hold
from tabfit.errors import TabfitError
from tabfit.features.scaling import Scale, Scaler, fit_scale
from tabfit.features.subjects import Subjects
from tabfit.reading.rows import Rows
from tabfit.reading.text import require_name
from tabfit.records import FrozenRecord, kind_names
from tabfit.steps import UNKNOWN, FeatureStep, RawFeature, TrainingSample, Vocabulary

MAX_WIDTH = 12_000
# Rows are scaled in pieces of about this many values, which stay in the cache.
PIECE_VALUES, FEWEST_PIECE_ROWS = 100_000, 1000
# With fewer gaps than this share, or this many rows, a model has not learnt what a gap means.
RARE_GAPS, FEWEST_GAPS = 0.02, 30


class Input(FrozenRecord):
    """One column of the matrix that is no category code."""

    name: str
    origin: str
    source: int
    """Its place among the raw features."""
    kind: Literal["number", "signal", "flag", "exposure"]
    scale: Scale
    is_trend: bool = False
    is_cross_fitted: bool = False
    partner: str | None = None


class Matrix(NamedTuple):
    x: np.ndarray
    """[rows, columns], and column by column in memory."""
    gaps: dict[str, np.ndarray]
    """For each origin that has any, the rows in which it is missing or an unknown level."""


class Features(FrozenRecord):
    steps: list[SerializeAsAny[FeatureStep]]
    inputs: list[Input] = []
    standardise_one_hot: bool = False
    complete: list[str] = []
    """The origins that had few gaps in training, or none."""
    subjects: Subjects | None = None
    """If rows repeat subjects, the last input flags those that are not known."""

    @classmethod
    def fit(cls, sample: TrainingSample) -> Self:
        """Whatever does not vary among the training rows is left out."""
        kinds = sorted(map(FeatureStep.named, kind_names("steps")), key=lambda kind: kind.order)
        steps: list[FeatureStep] = []
        for step in filter(None, (kind.fit(sample) for kind in kinds)):
            steps.append(step)
            if step.is_exclusive and sample.settings.features.derive:
                raise TabfitError(
                    f"model={sample.settings.model.name} takes no features.derive. Add the "
                    "columns to the table."
                )
            if step.is_exclusive:
                break
        is_standard = sample.settings.features.scaling == "standard"
        features = cls(steps=steps, standardise_one_hot=is_standard)
        if features.history_columns:
            features = features.with_history(sample.prepared.history(features.history_columns))
        inputs = [
            fitted
            for source, raw in enumerate(chain(*(s.transform(sample.rows) for s in features.steps)))
            for fitted in _fit_inputs(raw, source, sample)
        ]
        features = features.replace(inputs=sorted(inputs, key=lambda i: i.kind != "number"))
        _check_width(len(inputs) + sum(len(v.shares) + 1 for v in features.vocabularies))

        gaps, rows = features.transform(sample.rows).gaps, len(sample.rows)
        common = {o for o, gap in gaps.items() if gap.sum() >= max(FEWEST_GAPS, RARE_GAPS * rows)}
        features = features.replace(complete=[o for o in features.origin_names if o not in common])
        # A series is a subject whose level comes from its history.
        if features.series_columns or any(step.is_exclusive for step in steps):
            return features
        subjects = Subjects.find(sample, features.required_columns)
        return features._with_subjects(subjects, sample.rows) if subjects else features

    def _with_subjects(self, subjects: Subjects, rows: Rows) -> Self:
        flag = Input(
            name="new subject",
            origin=subjects.columns[0] if subjects.known else self.origins[0],
            source=len(self._raw_values(rows.take(np.arange(1)))),
            kind="signal",
            scale=Scale(median=0, reach=2),
        )
        return self.replace(subjects=subjects, inputs=[*self.inputs, flag])

    def with_history(self, rows: Rows) -> Self:
        return self.replace(steps=[step.with_history(rows) for step in self.steps])

    def transform(self, rows: Rows) -> Matrix:
        raw = self._raw_values(rows)
        columns = [raw[source] for source in self._sources]
        columns += [v.encode(rows.levels[v.column]) for v in self.vocabularies]
        size = max(FEWEST_PIECE_ROWS, PIECE_VALUES // len(columns))
        x, missing = in_pieces(self._scaled, columns, size)
        gaps: dict[str, np.ndarray] = {}
        for at in which_may_hold(missing):
            origin = self.origins[at]
            gaps[origin] = gaps[origin] | missing[at] if origin in gaps else missing[at]
        return Matrix(x.T, gaps)

    def typical_row(self, is_blank: bool = False) -> np.ndarray:
        """Every number at its median, and every category unknown; or with every cell blank."""
        values = self._scaler.median + (np.nan if is_blank else 0)
        codes = np.where(is_blank, self._blank_codes, UNKNOWN)
        return self._scaled(*values, *codes)[0][:, 0]

    def describe(self) -> list[str]:
        return [line for step in self.steps for line in step.describe()]

    @cached_property
    def exposure_column(self) -> int | None:
        return next((at for at, i in enumerate(self.inputs) if i.kind == "exposure"), None)

    def directions(self, monotone: Mapping[str, str]) -> dict[int, int]:
        """For `model.monotone`: columns of the matrix, each with 1 for up or -1 for down."""
        numbers = {
            i.name: at
            for at, i in enumerate(self.inputs)
            if i.name == i.origin and i.kind == "number"
        }
        directions = {}
        for given, direction in monotone.items():
            name = require_name(given, self.origin_names, "model.monotone")
            if name not in numbers:
                raise TabfitError(
                    f"model.monotone: {name!r} is no column of numbers, so it has no up or down."
                )
            if any(
                name in step.required_columns and name not in step.partners
                for step in self.steps
                if step is not self.step_of(name)
            ):
                raise TabfitError(
                    f"model.monotone cannot hold for {name!r}, as other features are made from it."
                )
            directions[numbers[name]] = 1 if direction == "up" else -1
        return directions

    def partnered_with(self, columns: Iterable[int]) -> list[int]:
        """The columns of the matrix whose `partner` is the origin of one of these."""
        names = {self.inputs[at].origin for at in columns}
        return [at for at, column in enumerate(self.inputs) if column.partner in names]

    def step_of(self, origin: str) -> FeatureStep:
        return next(step for step in self.steps if origin in step.origins)

    @property
    def new_subject_column(self) -> int:
        """If rows repeat subjects, the column of the matrix that flags a new one."""
        return len(self.inputs) - 1

    def are_new_subjects(self, x: np.ndarray) -> np.ndarray:
        return x[:, self.new_subject_column] > 0.5 if self.subjects else np.zeros(len(x), bool)

    @cached_property
    def vocabularies(self) -> list[Vocabulary]:
        return [vocabulary for step in self.steps for vocabulary in step.vocabularies]

    @property
    def required_columns(self) -> list[str]:
        return list(dict.fromkeys(name for step in self.steps for name in step.required_columns))

    @property
    def number_columns(self) -> list[str]:
        return [name for step in self.steps for name in step.number_columns]

    @property
    def history_columns(self) -> list[str]:
        return list(dict.fromkeys(name for step in self.steps for name in step.history_columns))

    @property
    def series_columns(self) -> list[str]:
        return [name for step in self.steps for name in step.series_columns]

    @cached_property
    def origins(self) -> list[str]:
        """For each column of the matrix."""
        return [column.origin for column in self.inputs] + [v.column for v in self.vocabularies]

    @property
    def origin_names(self) -> list[str]:
        return list(dict.fromkeys(self.origins))

    @property
    def origin_codes(self) -> np.ndarray:
        """For each column of the matrix, its origin's place in `origin_names`."""
        return pd.factorize(np.array(self.origins, dtype=object))[0]

    @property
    def number_count(self) -> int:
        return sum(column.kind == "number" for column in self.inputs)

    @cached_property
    def trends(self) -> list[int]:
        """The columns of the matrix that count elapsed time."""
        return [at for at, column in enumerate(self.inputs) if column.is_trend]

    @property
    def cross_fitted(self) -> list[int]:
        """The columns of the matrix that come from the target."""
        return [at for at, column in enumerate(self.inputs) if column.is_cross_fitted]

    def _raw_values(self, rows: Rows) -> list[np.ndarray]:
        """Those that an input's `source` counts."""
        values = [column for step in self.steps for column in step.values(rows)]
        if self.subjects:
            values.append(self.subjects.are_new(rows).astype(np.float64))
        return values

    def _scaled(self, *columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The unscaled columns of the matrix → [columns, rows] of it, and of its gaps."""
        values, codes = columns[: len(self.inputs)], columns[len(self.inputs) :]
        blocks = [self._scaler(stack(values).astype(np.float64, copy=False))] if values else []
        if codes:
            block = stack(codes)
            blocks.append((block, (block == UNKNOWN) | (block == self._blank_codes)))
        scaled, missing = zip(*blocks, strict=True)
        return np.concatenate(scaled, dtype=np.float32), np.concatenate(missing)

    @cached_property
    def _sources(self) -> list[int]:
        return [column.source for column in self.inputs]

    @cached_property
    def _scaler(self) -> Scaler:
        return Scaler([i.scale for i in self.inputs], [i.kind == "flag" for i in self.inputs])

    @cached_property
    def _blank_codes(self) -> np.ndarray:
        return np.array([v.blank_code for v in self.vocabularies], dtype=np.float32)[:, None]


def _fit_inputs(raw: RawFeature, source: int, sample: TrainingSample) -> Iterator[Input]:
    settings, missing = sample.settings.features, np.isnan(raw.values)
    damping = 1 if settings.scaling == "none" else raw.damping

    def fitted(
        name: str, kind: Literal["number", "signal", "flag", "exposure"], scale: Scale
    ) -> Input:
        return Input(
            name=name,
            origin=raw.origin,
            source=source,
            kind=kind,
            scale=scale if kind == "flag" else scale.replace(spread=scale.spread * damping),
            is_trend=raw.is_trend and kind == "number",
            is_cross_fitted=raw.is_cross_fitted,
            partner=raw.partner,
        )

    if raw.is_exposure:
        yield fitted(raw.name, "exposure", Scale(median=float(np.median(raw.values)), reach=1e300))
        return
    if raw.is_signal:
        if not missing.all() and np.nanstd(raw.values) > 1e-3:
            mean = np.average(raw.values[~missing], weights=sample.weight[~missing])
            yield fitted(raw.name, "signal", Scale(median=float(mean), reach=2))
        return
    if scale := fit_scale(raw.values, sample.weight, settings.scaling):
        yield fitted(raw.name, "number", scale)
    if settings.missing_flags and missing.any() and not missing.all():
        median, reach = (scale.median, scale.reach) if scale else (0, 1e300)
        yield fitted(f"{raw.name} is missing", "flag", Scale(median=median, reach=reach))


def _check_width(width: int) -> None:
    if not width:
        raise TabfitError(
            "No column is left to learn from: all are constant, left out, or text that says "
            "nothing about the target. `tabfit inspect` gives the reasons, and data.roles "
            "overrides them."
        )
    if width > MAX_WIDTH:
        raise TabfitError(
            f"The table gives {width:,} features; tabfit's limit is {MAX_WIDTH:,}. "
            "Lower features.one_hot_levels, or use data.drop."
        )
